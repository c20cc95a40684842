upflow_library(upflow_base SOURCES base/digest.cc base/status.cc PUBLIC fmt::fmt PRIVATE upflow_xxhash)
upflow_library(upflow_graph
  SOURCES ir/attributes.cc ir/graph.cc shape/dim.cc shape/type.cc
          tensor/dtype.cc tensor/element.cc tensor/layout.cc tensor/tensor.cc
  PUBLIC upflow_base)
add_subdirectory(ops)
add_subdirectory(onnx)
add_subdirectory(passes)
