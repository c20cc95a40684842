# The program holds its Python scripts, so that it works wherever it is copied.
foreach(script IN ITEMS "hub;../python/upflow/_hub.py" "onnxruntime;measure_onnxruntime.py")
  list(POP_FRONT script name)
  file(READ "${script}" ${name}_script)
  set_property(DIRECTORY APPEND PROPERTY CMAKE_CONFIGURE_DEPENDS "${script}")
endforeach()
configure_file(scripts.cc.in scripts.cc @ONLY)

add_executable(upflow_cli bench.cc compare.cc compile.cc conversion.cc difference.cc environment.cc extents.cc files.cc
                          formula.cc inputs.cc inspect.cc machine.cc made_up.cc main.cc npy.cc npz.cc peak.cc picture.cc
                          profile.cc python.cc run.cc selftest.cc session.cc subprocess.cc suite.cc test.cc text.cc
                          timing.cc values.cc verify.cc "${CMAKE_CURRENT_BINARY_DIR}/scripts.cc")
upflow_own_code(upflow_cli)
target_link_libraries(upflow_cli PRIVATE upflow upflow_cli11 upflow_fmt upflow_json Threads::Threads
                                         upflow_minizip)
set_target_properties(upflow_cli PROPERTIES OUTPUT_NAME upflow)
# Argument parsing and reports are cold code made of large templates.
set_source_files_properties(compare.cc compile.cc extents.cc inspect.cc machine.cc main.cc profile.cc python.cc run.cc
                            selftest.cc test.cc verify.cc PROPERTIES COMPILE_OPTIONS -O0)
set_source_files_properties(peak.cc PROPERTIES COMPILE_OPTIONS "-O2;-ffp-contract=fast")
