add_executable(upflow_microbench microbench.cc)
upflow_own_code(upflow_microbench)
target_link_libraries(upflow_microbench PRIVATE upflow ${CMAKE_DL_LIBS})
set_target_properties(upflow_microbench PROPERTIES OUTPUT_NAME upflow-microbench
                                                   RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test-bin")
