upflow_test(cpu_compiler_test SOURCES compiler_test.cc PRIVATE upflow_cpu_families)
upflow_test(cpu_tuned_test SOURCES tuned_test.cc PRIVATE upflow upflow_base upflow_test_onnx)
