upflow_library(upflow_ascend_harness
  SOURCES harness.cc
  PUBLIC upflow upflow_operator_cases upflow_test_onnx upflow_fmt ${CMAKE_DL_LIBS})
target_compile_options(upflow_ascend_harness PRIVATE -O0)
target_compile_definitions(upflow_ascend_harness PRIVATE UPFLOW_BACKEND_DIR="${UPFLOW_BACKEND_DIR}")

upflow_test(ascend_test
  SOURCES device_test.cc fast_path_test.cc operators_test.cc refusals_test.cc whole_fallback_test.cc
  PRIVATE upflow_ascend_harness
  NEEDS upflow_backend_ascend upflow_ascend_emulator upflow_backend_reference upflow_backend_cpu)

# The same cases on any chip, for `upflow selftest`.
add_executable(upflow-operators operators_main.cc)
upflow_own_code(upflow-operators)
target_compile_options(upflow-operators PRIVATE -O0)
target_link_libraries(upflow-operators PRIVATE upflow_ascend_harness upflow_gtest)
set_target_properties(upflow-operators PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${UPFLOW_BACKEND_DIR}/selftest"
                                                  INSTALL_RPATH "$ORIGIN/../..")
configure_file("${PROJECT_SOURCE_DIR}/tests/graph/ops/operator_cases.txt"
               "${UPFLOW_BACKEND_DIR}/selftest/operator_cases.txt" COPYONLY)
install(TARGETS upflow-operators DESTINATION lib/upflow/selftest)
install(FILES "${PROJECT_SOURCE_DIR}/tests/graph/ops/operator_cases.txt" DESTINATION lib/upflow/selftest)
