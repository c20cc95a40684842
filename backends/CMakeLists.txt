add_library(upflow_backend_header INTERFACE)
add_library(upflow::backend ALIAS upflow_backend_header)
target_include_directories(upflow_backend_header INTERFACE "$<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include>")

upflow_library(upflow_kit SOURCES kit/backend.cc kit/decode.cc kit/export.cc PUBLIC upflow_backend_header upflow_graph)

add_subdirectory(cpu)
add_subdirectory(reference)
add_subdirectory(ascend/emulator)
add_subdirectory(example ${UPFLOW_ON_REQUEST})
add_subdirectory(ascend)
add_dependencies(upflow_backend_ascend upflow_ascend_emulator)
