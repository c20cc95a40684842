# check_cann_headers compares backends/ascend/cann with Huawei's own headers. It is a script, so that only those who
# ask for it download the wheel that holds them. The emulator's tests are the pytest files of this folder.
add_custom_target(check_cann_headers
  COMMAND "${CMAKE_COMMAND}" "-DROOT=${PROJECT_SOURCE_DIR}" "-DCOMPILER=${CMAKE_CXX_COMPILER}"
          "-DUPFLOW_PYTHON=${UPFLOW_PYTHON}" "-DUPFLOW_DOWNLOAD_DIR=${UPFLOW_DOWNLOAD_DIR}"
          -P "${CMAKE_CURRENT_SOURCE_DIR}/check_cann_headers.cmake"
  VERBATIM)
