upflow_library(upflow_ops
  SOURCES
    attention.cc
    axes.cc
    flops.cc
    op.cc
    registry.cc
    rule.cc
  PUBLIC upflow_graph)
