upflow_library(upflow_test_onnx SOURCES onnx_text.cc PRIVATE upflow_onnx)
upflow_library(upflow_test_cpu_targets SOURCES cpu_targets.cc PUBLIC upflow)
upflow_library(upflow_test_samples SOURCES samples.cc PUBLIC upflow PRIVATE upflow_fmt)
target_compile_options(upflow_test_samples PRIVATE -O0)
