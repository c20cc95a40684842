upflow_library(upflow_cpu_generic
  SOURCES loop_nest.cc lowering.cc movers.cc patches.cc schedule.cc term.cc view.cc
          contract.cc copy.cc elementwise.cc indexing.cc integer_product.cc pattern.cc pool.cc quantize.cc reduce.cc
          resize.cc row_norm.cc standardize.cc top_k.cc transpose.cc widened.cc
  PUBLIC upflow_cpu_protocol upflow_kit upflow_ops)
