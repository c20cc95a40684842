upflow_library(upflow_cpu_quantized
  SOURCES bands.cc byte_concat.cc byte_map.cc byte_pool.cc byte_product.cc byte_softmax.cc chain.cc chain_kernel.cc
          depthwise_kernel.cc matrix_kernel.cc narrowing.cc strips.cc tables.cc
  PUBLIC upflow_cpu_generic upflow_cpu_tuned)
