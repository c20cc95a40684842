upflow_library(upflow_cpu_tuned
  SOURCES attention/attender.cc attention/attention.cc attention/cached_attention.cc attention/operands.cc
          attention/panels.cc attention/rotary.cc attention/rows.cc attention/tensor_scatter.cc
          balanced_weights.cc
          block_quantized/matmul.cc block_quantized/methods.cc block_quantized/packing.cc block_quantized/projections.cc
          conv.cc conv_depthwise.cc conv_direct.cc conv_staged.cc conv_transposed.cc conv_winograd.cc
          fusion.cc matmul.cc padded_input.cc product.cc prologue.cc recurrent.cc
          wide_copies.cc winograd_weights.cc
  PUBLIC upflow_cpu_protocol upflow_kit upflow_ops)
