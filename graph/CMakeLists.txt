upflow_library(upflow_base
  SOURCES base/checked_new.cc base/digest.cc base/lasting_statics.cc base/machine_memory.cc base/mapped_file.cc
          base/status.cc
  PUBLIC fmt::fmt PRIVATE upflow_xxhash)
# For checked_new.cc and lasting_statics.cc.
set(wraps --wrap=_Znwm,--undefined=__wrap__Znwm,--wrap=__cxa_atexit,--undefined=__wrap___cxa_atexit)
target_link_options(upflow_base INTERFACE "$<$<NOT:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>>:LINKER:${wraps}>")
upflow_library(upflow_graph
  SOURCES ir/attributes.cc ir/graph.cc shape/dim.cc shape/type.cc
          tensor/dtype.cc tensor/element.cc tensor/layout.cc tensor/tensor.cc
  PUBLIC upflow_base)
add_subdirectory(ops)
add_subdirectory(onnx)
add_subdirectory(passes)
