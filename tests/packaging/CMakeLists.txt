# The tests build host/ as a project of its own. This target only tells the linter how to read it.
add_library(upflow_packaging_host OBJECT EXCLUDE_FROM_ALL host/host.cc)
upflow_own_code(upflow_packaging_host)
target_link_libraries(upflow_packaging_host PRIVATE upflow upflow_protobuf upflow_tbb)
