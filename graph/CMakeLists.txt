upflow_library(upflow_base
  SOURCES base/cancellation.cc base/cgroup.cc base/code_digest.cc base/cpu_caches.cc base/delay_fork.cc base/digest.cc
          base/file_lease.cc base/input_file.cc base/lasting_statics.cc base/lent_threads.cc base/machine_memory.cc
          base/mapped_file.cc base/piecewise_digest.cc base/static_guards.cc base/status.cc
  PUBLIC upflow_fmt PRIVATE upflow_xxhash Threads::Threads ${CMAKE_DL_LIBS})
# For lasting_statics.cc and static_guards.cc.
foreach(symbol __cxa_atexit __cxa_guard_acquire __cxa_guard_release __cxa_guard_abort)
  target_link_options(upflow_base INTERFACE
    "$<$<NOT:$<STREQUAL:$<TARGET_PROPERTY:TYPE>,EXECUTABLE>>:LINKER:--wrap=${symbol},--undefined=__wrap_${symbol}>")
endforeach()
upflow_library(upflow_graph
  SOURCES ir/attributes.cc ir/graph.cc shape/dim.cc shape/type.cc
          tensor/dtype.cc tensor/element.cc tensor/layout.cc tensor/tensor.cc
  PUBLIC upflow_base)
add_subdirectory(ops)
add_subdirectory(onnx)
add_subdirectory(passes)
