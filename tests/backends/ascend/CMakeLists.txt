upflow_test(ascend_test
  SOURCES device_test.cc harness.cc operators_test.cc
  PRIVATE upflow upflow_test_onnx fmt::fmt ${CMAKE_DL_LIBS}
  NEEDS upflow_backend_ascend upflow_ascend_emulator upflow_backend_reference)
target_compile_definitions(ascend_test PRIVATE
  UPFLOW_BACKEND_DIR="${UPFLOW_BACKEND_DIR}"
  UPFLOW_OPERATOR_CASES="${CMAKE_CURRENT_SOURCE_DIR}/operator_cases.txt")
