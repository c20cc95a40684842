# An installation has the build tree's layout and relative RPATHs, so it can be moved. The emulator and the programs of
# `upflow selftest` have their rules beside their targets.

set_target_properties(upflow_cli PROPERTIES INSTALL_RPATH "$ORIGIN/../lib")
install(TARGETS upflow_cli DESTINATION bin)
install(TARGETS upflow DESTINATION lib)
install(TARGETS upflow_backend_ascend upflow_backend_cpu upflow_backend_reference upflow-cpu-compiler
        DESTINATION lib/upflow)
install(DIRECTORY plugin/include/ backends/include/ DESTINATION include)
