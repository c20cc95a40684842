upflow_test(ops_test SOURCES rules_test.cc PRIVATE upflow_loader upflow_ops upflow_test_onnx)

upflow_library(upflow_operator_cases SOURCES operator_cases.cc PUBLIC upflow_test_samples PRIVATE upflow_test_onnx upflow_fmt)
target_compile_options(upflow_operator_cases PRIVATE -O0)
target_compile_definitions(upflow_operator_cases
  INTERFACE "UPFLOW_OPERATOR_CASES=\"${CMAKE_CURRENT_SOURCE_DIR}/operator_cases.txt\"")

add_executable(export_cases export_cases.cc)
upflow_own_code(export_cases)
target_compile_options(export_cases PRIVATE -O0)
target_link_libraries(export_cases PRIVATE upflow_operator_cases upflow_fmt)
set_target_properties(export_cases PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test-bin")

upflow_backend(decomposing SOURCES decomposing_backend.cc PRIVATE upflow_ops ${CMAKE_DL_LIBS}
               FOLDER "${PROJECT_BINARY_DIR}/test-bin")
target_compile_definitions(upflow_backend_decomposing
  PRIVATE "UPFLOW_REFERENCE_BACKEND=\"$<TARGET_FILE:upflow_backend_reference>\"")

upflow_test(operator_cases_test
  SOURCES operator_cases_test.cc
  PRIVATE upflow_operator_cases
  NEEDS upflow_backend_decomposing upflow_backend_reference upflow_backend_cpu)
target_compile_definitions(operator_cases_test
  PRIVATE "UPFLOW_DECOMPOSING_BACKEND=\"$<TARGET_FILE:upflow_backend_decomposing>\"")
