# For `make test-neon`.
if(NOT CMAKE_SYSTEM_PROCESSOR STREQUAL "x86_64")
  return()
endif()
upflow_backend(emulated_neon
  SOURCES emulated_machine.cc "$<FILTER:$<TARGET_OBJECTS:upflow_backend_cpu>,EXCLUDE,/code_space>"
  PRIVATE upflow_cpu_generic upflow_cpu_native upflow_cpu_quantized upflow_cpu_tuned upflow_kit
  FOLDER "${PROJECT_BINARY_DIR}/test-bin")
add_dependencies(upflow_backend_emulated_neon upflow_backend_cpu)
set_target_properties(upflow_backend_emulated_neon PROPERTIES EXCLUDE_FROM_ALL ON)

# test_neon.py compiles the guest for AArch64. This target only tells clang-tidy about it.
add_library(upflow_neon_guest OBJECT EXCLUDE_FROM_ALL guest.c)
