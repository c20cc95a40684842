# An installation has the build tree's layout and relative RPATHs, so it can be moved. The emulator, the programs of
# `upflow selftest` and the dependencies' licences have their rules beside their targets.

install(TARGETS upflow_backend_ascend upflow_backend_cpu upflow_backend_reference upflow-cpu-compiler
        DESTINATION lib/upflow)
install(FILES "${UPFLOW_BACKEND_DIR}/upflow-cpu-compiler.stock" DESTINATION lib/upflow)
install(FILES LICENSE DESTINATION share/doc/upflow RENAME copyright)
if(UPFLOW_BUILD_ONNXRUNTIME)
  install(TARGETS upflow_onnxruntime DESTINATION lib)
endif()

if(PROJECT_IS_TOP_LEVEL)
  set_target_properties(upflow_cli PROPERTIES INSTALL_RPATH "$ORIGIN/../lib" BUILD_WITH_INSTALL_RPATH ON)
  install(TARGETS upflow_cli DESTINATION bin)
  install(DIRECTORY plugin/include/ backends/include/ DESTINATION include)
endif()

# A project that embeds Upflow needs the library only to run.
if(NOT PROJECT_IS_TOP_LEVEL)
  install(TARGETS upflow LIBRARY DESTINATION lib NAMELINK_SKIP)
  return()
endif()

set_target_properties(upflow_backend_header PROPERTIES EXPORT_NAME backend)
# The component `native` is what a wheel leaves out.
install(TARGETS upflow upflow_backend_header EXPORT upflow LIBRARY DESTINATION lib NAMELINK_COMPONENT native
        INCLUDES DESTINATION include)
install(EXPORT upflow NAMESPACE upflow:: FILE upflow-config.cmake DESTINATION lib/cmake/upflow COMPONENT native)

include(CMakePackageConfigHelpers)
write_basic_package_version_file(package/upflow-config-version.cmake COMPATIBILITY SameMajorVersion)
install(FILES "${PROJECT_BINARY_DIR}/package/upflow-config-version.cmake" DESTINATION lib/cmake/upflow COMPONENT native)

set(summary "ONNX model runtime for CPUs and Ascend NPUs")
configure_file(cmake/upflow.pc.in package/upflow.pc @ONLY)
install(FILES "${PROJECT_BINARY_DIR}/package/upflow.pc" DESTINATION lib/pkgconfig COMPONENT native)

include(cmake/packages.cmake)
