upflow_library(upflow_test_onnx SOURCES onnx_text.cc PRIVATE upflow_onnx)
