#include "graph/onnx/outline.h"

#include <string_view>

#include "graph/onnx/model_bytes.h"
#include "graph/onnx/operator_check.h"
#include "graph/onnx/tensor_proto.h"

namespace upflow::onnx {
namespace {

using Locations = std::set<std::string>;

std::string ElementText(int64_t number) {
  const Result<DType> dtype = ReadDType(number);
  return dtype.ok() ? std::string(ToString(*dtype)) : fmt::format("type {}", number);
}

std::string TensorText(const proto::TypeProto::Tensor& tensor) {
  if (!tensor.has_shape()) return ElementText(tensor.elem_type());
  std::string extents;
  for (const proto::TensorShapeProto::Dimension& dim : tensor.shape().dim()) {
    if (!extents.empty()) extents += ", ";
    if (dim.has_dim_value() && dim.dim_value() >= 0) {
      extents += std::to_string(dim.dim_value());
    } else {
      extents += dim.dim_param().empty() ? "?" : dim.dim_param();
    }
  }
  return fmt::format("{} [{}]", ElementText(tensor.elem_type()), extents);
}

std::string TypeText(const proto::TypeProto& type) {
  if (type.has_tensor_type()) return TensorText(type.tensor_type());
  if (type.has_sequence_type()) return "sequence of " + TypeText(type.sequence_type().elem_type());
  if (type.has_optional_type()) return "optional " + TypeText(type.optional_type().elem_type());
  if (type.has_sparse_tensor_type()) return "sparse " + ElementText(type.sparse_tensor_type().elem_type());
  if (!type.has_map_type()) return "no type";
  const proto::TypeProto::Map& map = type.map_type();
  return fmt::format("map from {} to {}", ElementText(map.key_type()), TypeText(map.value_type()));
}

void AddLocations(const proto::TensorProto& tensor, Locations& locations) {
  if (tensor.data_location() != proto::TensorProto::EXTERNAL) return;
  for (const proto::StringStringEntryProto& entry : tensor.external_data()) {
    if (entry.key() == "location") locations.insert(entry.value());
  }
}

void AddLocations(const proto::SparseTensorProto& sparse, Locations& locations) {
  AddLocations(sparse.values(), locations);
  AddLocations(sparse.indices(), locations);
}

void AddLocations(const proto::GraphProto& graph, Locations& locations);

void AddLocations(const Repeated<proto::AttributeProto>& attributes, Locations& locations) {
  for (const proto::AttributeProto& attribute : attributes) {
    if (attribute.has_t()) AddLocations(attribute.t(), locations);
    if (attribute.has_sparse_tensor()) AddLocations(attribute.sparse_tensor(), locations);
    if (attribute.has_g()) AddLocations(attribute.g(), locations);
    for (const proto::TensorProto& tensor : attribute.tensors()) AddLocations(tensor, locations);
  }
}

void AddLocations(const proto::GraphProto& graph, Locations& locations) {
  for (const proto::TensorProto& dense : graph.initializer()) AddLocations(dense, locations);
  for (const proto::SparseTensorProto& sparse : graph.sparse_initializer()) AddLocations(sparse, locations);
  for (const proto::NodeProto& node : graph.node()) AddLocations(node.attribute(), locations);
}

ModelOutline OutlineOf(const proto::ModelProto& model, const CustomOps& custom) {
  ModelOutline outline;
  std::set<std::string_view> initialized;
  for (const proto::TensorProto& tensor : model.graph().initializer()) initialized.insert(tensor.name());
  for (const proto::ValueInfoProto& input : model.graph().input()) {
    const bool has_default = initialized.contains(input.name());
    // Before IR version 4 every weight had to be listed.
    if (has_default && model.ir_version() < 4) continue;
    outline.inputs.push_back({input.name(), TypeText(input.type()), has_default});
  }
  for (const proto::ValueInfoProto& output : model.graph().output()) {
    outline.outputs.push_back({output.name(), TypeText(output.type())});
  }
  AddLocations(model.graph(), outline.external_data);
  for (const proto::FunctionProto& function : model.functions()) {
    AddLocations(function.attribute_proto(), outline.external_data);
    for (const proto::NodeProto& node : function.node()) AddLocations(node.attribute(), outline.external_data);
  }
  if (const Result<Opsets> opsets = OpsetsOf(model); opsets.ok()) {
    outline.missing_operators =
        FindMissingOperators(model.graph(), *opsets, FunctionLibrary(model.functions()), custom);
  }
  return outline;
}

}  // namespace
}  // namespace upflow::onnx

upflow::Result<upflow::ModelOutline> upflow::OutlineOnnx(InputFile& file, const CustomOps& custom) {
  onnx::proto::ModelProto model;
  UF_RETURN_IF_ERROR(onnx::ParseModel(file, model));
  return onnx::OutlineOf(model, custom);
}
