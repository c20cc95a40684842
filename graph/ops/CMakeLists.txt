upflow_library(upflow_ops
  SOURCES
    attention.cc
    axes.cc
    control_flow.cc
    dims.cc
    flops.cc
    op.cc
    registry.cc
    rule.cc
    sequence.cc
  PUBLIC upflow_graph)
