add_executable(upflow_cli bench.cc compare.cc compile.cc files.cc inputs.cc inspect.cc machine.cc main.cc npy.cc npz.cc
                          peak.cc picture.cc profile.cc run.cc selftest.cc session.cc subprocess.cc suite.cc test.cc text.cc
                          values.cc verify.cc)
upflow_own_code(upflow_cli)
target_link_libraries(upflow_cli PRIVATE upflow CLI11::CLI11 fmt::fmt nlohmann_json::nlohmann_json Threads::Threads
                                         upflow_minizip)
set_target_properties(upflow_cli PROPERTIES OUTPUT_NAME upflow)
# Argument parsing and reports are cold code made of large templates.
set_source_files_properties(compile.cc inspect.cc machine.cc main.cc profile.cc run.cc selftest.cc test.cc verify.cc
                            PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(peak.cc PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")
