add_library(upflow SHARED
  api/dlpack.cc api/eager.cc api/errors.cc api/handles.cc api/model.cc api/reports.cc api/run.cc api/runtime.cc
  api/tensor.cc api/value_file.cc)
upflow_own_code(upflow)
upflow_export_only(upflow "uf_*")
target_include_directories(upflow PUBLIC include)
target_compile_definitions(upflow PRIVATE UPFLOW_VERSION="${PROJECT_VERSION}")
target_link_libraries(upflow PRIVATE upflow_scheduler upflow_dlpack nlohmann_json::nlohmann_json)
# TBB's workers outlive a dlclose, and may still be in our code.
target_link_options(upflow PRIVATE LINKER:-z,nodelete)
set_target_properties(upflow PROPERTIES SOVERSION 1)
add_dependencies(upflow upflow_backends)

add_subdirectory(cli)
add_subdirectory(examples)
