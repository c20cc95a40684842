upflow_test(cgroup_test SOURCES cgroup_test.cc PRIVATE upflow_base)
upflow_test(loader_test SOURCES loader_test.cc PRIVATE upflow_loader upflow_onnx upflow_test_onnx)
upflow_test(graph_test SOURCES control_flow_test.cc raise_test.cc simplify_test.cc PRIVATE upflow upflow_loader upflow_passes upflow_test_onnx)
upflow_test(attribute_names_test SOURCES attribute_names_test.cc PRIVATE upflow_loader upflow_onnx upflow_ops)
