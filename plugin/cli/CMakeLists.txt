add_executable(upflow_cli bench.cc compare.cc describe.cc files.cc inputs.cc main.cc npy.cc peak.cc profile.cc run.cc
                          selftest.cc session.cc suite.cc test.cc values.cc)
upflow_own_code(upflow_cli)
target_link_libraries(upflow_cli PRIVATE upflow CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json Threads::Threads)
set_target_properties(upflow_cli PROPERTIES OUTPUT_NAME upflow)
# Argument parsing and reports are cold code made of large templates.
set_source_files_properties(main.cc describe.cc profile.cc selftest.cc test.cc PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(peak.cc PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")
