upflow_test(ops_test SOURCES rules_test.cc PRIVATE upflow_loader upflow_ops upflow_test_onnx)
