#include "graph/onnx/loader.h"

#include "graph/onnx/attribute_proto.h"
#include "graph/onnx/file.h"
#include "graph/onnx/importer.h"
#include "graph/onnx/model_bytes.h"

namespace upflow {
namespace {

namespace proto = onnx::proto;

Result<Graph> Import(const proto::ModelProto& model, onnx::RawDataSource source,
                     std::vector<std::string>* external_locations) {
  Result<Graph> graph = onnx::ImportModel(model, source);
  if (external_locations != nullptr) external_locations->assign(source.locations().begin(), source.locations().end());
  return graph;
}

// Its many small messages are freed at once, and leave no holes in the heap for the graph to be scattered over.
struct ParsedModel {
  google::protobuf::Arena arena;
  proto::ModelProto& message = *google::protobuf::Arena::CreateMessage<proto::ModelProto>(&arena);
};

Status ParseFile(const onnx::File& file, proto::ModelProto& model) {
  UF_ASSIGN_OR_RETURN(const SharedBytes mapping, file.Map(0, file.size()));
  return onnx::ParseModel(mapping.bytes, model);
}

}  // namespace

Result<Graph> LoadOnnxFile(const std::string& path, const std::string& external_data_dir,
                           std::vector<std::string>* external_locations) {
  UF_ASSIGN_OR_RETURN(const std::unique_ptr<onnx::File> file, onnx::File::Open(path));
  const ParsedModel model;
  UF_RETURN_IF_ERROR(ParseFile(*file, model.message));
  return Import(model.message, onnx::RawDataSource(*file, path, external_data_dir), external_locations);
}

Result<Graph> LoadOnnxBytes(std::span<const std::byte> bytes, const std::string& external_data_dir,
                            std::vector<std::string>* external_locations) {
  const ParsedModel model;
  UF_RETURN_IF_ERROR(onnx::ParseModel(bytes, model.message));
  return Import(model.message, onnx::RawDataSource(bytes, external_data_dir), external_locations);
}

Result<Graph> LoadOnnxFromMemory(std::string_view model, const std::map<std::string, std::string_view>& external_data) {
  const std::span<const std::byte> bytes = std::as_bytes(std::span(model));
  const ParsedModel parsed;
  UF_RETURN_IF_ERROR(onnx::ParseModel(bytes, parsed.message));
  return Import(parsed.message, onnx::RawDataSource(bytes, external_data), nullptr);
}

Result<Graph> ExpandOnnxFunction(const Node& node, std::span<const Type> input_types) {
  proto::NodeProto call;
  UF_RETURN_IF_ERROR(onnx::WriteCall(node, input_types, call));
  return onnx::ImportFunctionCall(call, node.opset, input_types);
}

}  // namespace upflow
