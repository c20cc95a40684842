add_executable(upflow_operator_table "${PROJECT_SOURCE_DIR}/tools/operator_table.cc")
upflow_own_code(upflow_operator_table)
target_compile_options(upflow_operator_table PRIVATE -O0)
target_link_libraries(upflow_operator_table PRIVATE upflow_loader)
set_target_properties(upflow_operator_table PROPERTIES RUNTIME_OUTPUT_DIRECTORY "${PROJECT_BINARY_DIR}/test-bin")
# A backend hides its tables, so the tool takes its objects, but for the one with the entry point that all backends share.
foreach(backend IN ITEMS upflow_backend_cpu upflow_backend_ascend)
  target_sources(upflow_operator_table PRIVATE "$<FILTER:$<TARGET_OBJECTS:${backend}>,EXCLUDE,/device[.]cc>")
  target_link_libraries(upflow_operator_table PRIVATE "$<TARGET_PROPERTY:${backend},LINK_LIBRARIES>")
endforeach()

set(page "${PROJECT_SOURCE_DIR}/docs/operators.md")
add_test(NAME operator_docs_are_current COMMAND upflow_operator_table check "${page}")
add_custom_target(update_operator_docs COMMAND upflow_operator_table update "${page}")
