upflow_backend(ascend
  SOURCES
    claims.cc device.cc layouts.cc lowering.cc router.cc target.cc
    operators/detection.cc operators/random.cc operators/recurrent.cc operators/signal.cc
    operators/activation.cc operators/elementwise.cc operators/fusion.cc operators/indexing.cc operators/matrix.cc
    operators/movement.cc operators/normalization.cc operators/operator.cc operators/quantization.cc
    operators/reduction.cc operators/resampling.cc operators/transformer.cc operators/window.cc
    primitives/arithmetic.cc primitives/attention.cc primitives/movement.cc primitives/network.cc primitives/types.cc
    program/aclnn_launcher.cc program/builder.cc program/compiler.cc program/instance.cc program/program.cc
    program/refusals.cc saturation.cc
    runtime/allocations.cc runtime/context.cc runtime/library.cc runtime/scratchpad.cc runtime/stream.cc
    operators/block_products.cc operators/byte_products.cc operators/cached_attention.cc
    primitives/decoding.cc primitives/flash_attention.cc primitives/quantization.cc
  PRIVATE upflow_kit upflow_ops ${CMAKE_DL_LIBS})

# Lowering runs once for each shape, and is mostly small vectors: inlining them costs much and gains nothing.
file(GLOB lowering_sources operators/*.cc primitives/*.cc)
set_source_files_properties(${lowering_sources} PROPERTIES COMPILE_OPTIONS -Og)
