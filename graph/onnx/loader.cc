#include "graph/onnx/loader.h"

#include "graph/onnx/attribute_proto.h"
#include "graph/onnx/importer.h"
#include "graph/onnx/model_bytes.h"
#include "graph/onnx/model_files.h"

namespace upflow {
namespace {

namespace proto = onnx::proto;

// Its many small messages are freed at once, and leave no holes in the heap for the graph to be scattered over.
struct ParsedModel {
  google::protobuf::Arena arena;
  proto::ModelProto& message = *google::protobuf::Arena::CreateMessage<proto::ModelProto>(&arena);
};

}  // namespace

Result<Graph> LoadOnnx(ModelFiles& files, const ImportOptions& options) {
  const ParsedModel model;
  UF_RETURN_IF_ERROR(onnx::ParseModel(files.model(), model.message));
  onnx::RawDataSource source(files);
  Result<Graph> graph = onnx::ImportModel(model.message, source, options);
  UF_RETURN_IF_ERROR(files.CheckUnchanged());  // Which would also explain any other error.
  return graph;
}

Result<Graph> LoadOnnxFile(const std::string& path, const std::string& external_data_dir) {
  UF_ASSIGN_OR_RETURN(ModelFiles files, ModelFiles::Open(path, external_data_dir));
  return LoadOnnx(files);
}

Result<Graph> LoadOnnxBytes(std::span<const std::byte> bytes, const std::string& external_data_dir) {
  ModelFiles files(bytes, external_data_dir);
  return LoadOnnx(files);
}

Result<Graph> ExpandOnnxFunction(const Node& node, std::span<const Type> input_types, const ImportOptions& custom) {
  proto::NodeProto call;
  UF_RETURN_IF_ERROR(onnx::WriteCall(node, input_types, call));
  return onnx::ImportFunctionCall(call, node.opset, input_types, custom);
}

}  // namespace upflow
