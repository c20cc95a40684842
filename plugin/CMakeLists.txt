add_library(upflow SHARED
  api/custom_op.cc api/dlpack.cc api/eager.cc api/errors.cc api/handles.cc api/model.cc api/ports.cc api/reports.cc
  api/run.cc api/runtime.cc api/tensor.cc api/value_file.cc)
add_library(upflow::upflow ALIAS upflow)
upflow_own_code(upflow)
upflow_export_only(upflow "uf_*")
target_include_directories(upflow PUBLIC "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")
target_compile_definitions(upflow PRIVATE UPFLOW_VERSION="${PROJECT_VERSION}")
target_link_libraries(upflow PRIVATE upflow_scheduler upflow_dlpack nlohmann_json::nlohmann_json)
# TBB's workers outlive a dlclose, and may still be in our code.
target_link_options(upflow PRIVATE LINKER:-z,nodelete)
upflow_version_by_abi(upflow include/upflow/upflow.h)
add_dependencies(upflow upflow_backends)

add_subdirectory(cli ${UPFLOW_ON_REQUEST})
add_subdirectory(examples ${UPFLOW_ON_REQUEST})
if(PROJECT_IS_TOP_LEVEL AND NOT UPFLOW_SANITIZE)
  add_subdirectory(python)
endif()
if(UPFLOW_BUILD_ONNXRUNTIME)
  add_subdirectory(onnxruntime)
endif()
