# For `make soak`.
add_executable(upflow_soak EXCLUDE_FROM_ALL soak.cc)
upflow_own_code(upflow_soak)
target_link_libraries(upflow_soak PRIVATE upflow upflow_test_onnx upflow_fmt Threads::Threads)
set_target_properties(upflow_soak PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test-bin")
