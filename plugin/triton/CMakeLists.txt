add_library(upflow_triton MODULE backend.cc batch.cc configuration.cc request.cc server.cc settings.cc stacking.cc)
upflow_own_code(upflow_triton)
upflow_export_only(upflow_triton "TRITONBACKEND_*" ALLOW_UNDEFINED) # The server defines what server_api.h declares.
target_link_libraries(upflow_triton PRIVATE upflow upflow_fmt upflow_json)
# Upflow's threads outlive a dlclose, and may still log through our code.
target_link_options(upflow_triton PRIVATE LINKER:-z,nodelete)
set(backends "${CMAKE_LIBRARY_OUTPUT_DIRECTORY}/triton")
set_target_properties(upflow_triton PROPERTIES OUTPUT_NAME triton_upflow LIBRARY_OUTPUT_DIRECTORY "${backends}/upflow"
                                               INSTALL_RPATH "$ORIGIN/../..")
install(TARGETS upflow_triton DESTINATION lib/triton/upflow COMPONENT native)
# These run once for each model.
set_source_files_properties(configuration.cc settings.cc PROPERTIES COMPILE_OPTIONS -Og)

# Triton gives a model.onnx whose configuration names no backend, or that has none, to the backend of this name.
set(alias "${backends}/onnxruntime/libtriton_onnxruntime.so")
file(MAKE_DIRECTORY "${backends}/onnxruntime")
file(CREATE_LINK ../upflow/libtriton_upflow.so "${alias}" SYMBOLIC)
install(FILES "${alias}" DESTINATION lib/triton/onnxruntime COMPONENT native)
