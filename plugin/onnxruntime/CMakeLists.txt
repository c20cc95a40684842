add_library(upflow_onnxruntime MODULE added_initializers.cc factory.cc fused_node.cc graph.cc model_writer.cc
                                      partition.cc provider.cc)
upflow_own_code(upflow_onnxruntime)
upflow_export_only(upflow_onnxruntime "CreateEpFactories; ReleaseEpFactory")
target_link_libraries(upflow_onnxruntime PRIVATE upflow upflow_onnxruntime_headers upflow_onnx_messages upflow_fmt
                                                 upflow_json)
set_target_properties(upflow_onnxruntime PROPERTIES INSTALL_RPATH "$ORIGIN")
# All but fused_node.cc runs once for each session.
set_source_files_properties(graph.cc model_writer.cc partition.cc provider.cc PROPERTIES COMPILE_OPTIONS -Og)
