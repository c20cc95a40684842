upflow_backend(probe SOURCES probe_backend.cc PRIVATE upflow_kit FOLDER "${PROJECT_BINARY_DIR}/test-bin")

upflow_test(runtime_systems_test
  SOURCES build_test.cc control_flow_test.cc fast_path_test.cc inputs_test.cc load_test.cc memory_test.cc plan_cache_test.cc rig.cc run_test.cc tasks_test.cc
  PRIVATE upflow upflow_base upflow_dlpack upflow_test_onnx
  NEEDS upflow_backend_probe)
target_compile_definitions(runtime_systems_test PRIVATE PROBE_BACKEND="$<TARGET_FILE_NAME:upflow_backend_probe>")

upflow_test(scheduler_parts_test SOURCES fork_join_test.cc memory_parts_test.cc parts_test.cc PRIVATE upflow_scheduler)
