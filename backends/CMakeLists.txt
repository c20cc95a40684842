add_library(upflow_backend_header INTERFACE)
target_include_directories(upflow_backend_header INTERFACE include)

upflow_library(upflow_kit SOURCES kit/backend.cc kit/decode.cc kit/export.cc PUBLIC upflow_backend_header upflow_graph)

add_subdirectory(cpu)
add_subdirectory(reference)
add_subdirectory(ascend/emulator)
add_subdirectory(example)
add_subdirectory(ascend)
add_dependencies(upflow_backend_ascend upflow_ascend_emulator)
