upflow_library(upflow_cpu_generic
  SOURCES movers.cc schedule.cc site.cc sweep.cc term.cc view.cc
          copy.cc elementwise.cc indexing.cc pattern.cc pool.cc reduce.cc row_norm.cc
  PUBLIC upflow_cpu_protocol upflow_kit upflow_ops)
