upflow_test(cpu_backend_test SOURCES kernels_test.cc workers_test.cc PRIVATE upflow upflow_test_onnx)
target_compile_definitions(cpu_backend_test PRIVATE "UPFLOW_CPU_COMPILER=\"$<TARGET_FILE:upflow-cpu-compiler>\"")
