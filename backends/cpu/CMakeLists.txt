add_subdirectory(compiler)
add_subdirectory(tuned)
add_subdirectory(generic)
add_subdirectory(native)
add_subdirectory(quantized)

upflow_backend(cpu
  SOURCES all_families.cc code_space.cc compiler_pool.cc device.cc family.cc planner.cc worker.cc
  PRIVATE upflow_cpu_generic upflow_cpu_native upflow_cpu_quantized upflow_cpu_tuned upflow_kit)
add_dependencies(upflow_backend_cpu upflow-cpu-compiler)
