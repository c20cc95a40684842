upflow_test(cpu_tuned_test SOURCES tuned_test.cc PRIVATE upflow upflow_base upflow_test_onnx)
