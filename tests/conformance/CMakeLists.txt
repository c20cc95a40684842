# upflow-conformance PLUGIN [DEVICE [KEY=VALUE]...] checks any backend against backend.h.
add_executable(upflow_conformance main.cc model_test.cc table_test.cc)
upflow_own_code(upflow_conformance)
target_compile_options(upflow_conformance PRIVATE -O0)
target_link_libraries(upflow_conformance PRIVATE upflow upflow_backend_header upflow_test_onnx upflow_gtest
                                                 ${CMAKE_DL_LIBS})
set_target_properties(upflow_conformance PROPERTIES OUTPUT_NAME upflow-conformance INSTALL_RPATH "$ORIGIN/../lib")
install(TARGETS upflow_conformance DESTINATION bin)

function(upflow_conformance_test name backend)
  add_test(NAME conformance_${name}
           COMMAND upflow_conformance --gtest_brief=1 $<TARGET_FILE:upflow_backend_${backend}> ${ARGN})
  add_dependencies(upflow_conformance upflow_backend_${backend})
  set_tests_properties(conformance_${name} PROPERTIES TIMEOUT 900)
endfunction()

upflow_conformance_test(example example)
upflow_conformance_test(reference reference)
upflow_conformance_test(cpu cpu)
# tests/plugin/cli/test_selftest.py covers the prebuilt path.
upflow_conformance_test(ascend_compiled ascend ascend-emu path=compiled)
foreach(root IN ITEMS 910B4-cann8.1 910B4-no-compiler 950 310P3 310P3-cann8.1 310B4)
  upflow_conformance_test(ascend_${root} ascend ascend-emu:${root})
endforeach()
