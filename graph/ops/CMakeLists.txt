file(GLOB_RECURSE sources CONFIGURE_DEPENDS *.cc)
upflow_library(upflow_op_definitions SOURCES ${sources} PUBLIC upflow_graph)

# Nothing names a definition's file, as it registers itself.
add_library(upflow_ops INTERFACE)
target_link_libraries(upflow_ops INTERFACE "$<LINK_LIBRARY:WHOLE_ARCHIVE,upflow_op_definitions>")
