upflow_library(upflow_loader
  SOURCES
    attribute_proto.cc
    body_types.cc
    body_writer.cc
    functions.cc
    importer.cc
    loader.cc
    microsoft.cc
    microsoft_attention.cc
    microsoft_decoders.cc
    microsoft_fused.cc
    microsoft_norms.cc
    microsoft_packed.cc
    microsoft_quantized.cc
    microsoft_retired.cc
    model_bytes.cc
    model_files.cc
    node_order.cc
    old_opsets.cc
    operator_check.cc
    raw_data.cc
    schemas.cc
    standard_attention.cc
    tensor_proto.cc
    value_file.cc
  PUBLIC upflow_graph
  PRIVATE upflow_ops upflow_onnx)
