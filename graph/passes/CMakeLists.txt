upflow_library(upflow_passes
  SOURCES
    attention_rules.cc
    branches.cc
    conv_rules.cc
    dead_code.cc
    decoder_rules.cc
    decompose.cc
    einsum_rules.cc
    expand_rules.cc
    extra_outputs.cc
    folding.cc
    gelu_rules.cc
    identity_rules.cc
    keys.cc
    match.cc
    matmul_rules.cc
    named_extents.cc
    narrow.cc
    norm_rules.cc
    raise_quantized_groups.cc
    raise_residual_norms.cc
    rewriter.cc
    simplify.cc
    symbols.cc
    view_rules.cc
  PUBLIC upflow_graph
  PRIVATE upflow_ops)
