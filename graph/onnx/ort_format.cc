// Each function names the fields of its table, by their positions in ONNX Runtime's schema. What is left out serves
// that runtime's kernels, or follows from the nodes.

#include "graph/onnx/ort_format.h"

#include <charconv>
#include <string>
#include <unordered_map>
#include <utility>

#include "graph/onnx/flat_buffer.h"
#include "graph/onnx/model_bytes.h"

namespace upflow::onnx {
namespace {

// Those before it differ only in what is left out.
constexpr int kNewestVersion = 6;

template <class T>
void CopyScalars(const FlatTable& table, int field, google::protobuf::RepeatedField<T>& items) {
  const std::vector<T> scalars = table.Scalars<T>(field);
  items.Add(scalars.begin(), scalars.end());
}

void CopyStrings(const FlatTable& table, int field, Repeated<std::string>& items) {
  for (std::string& text : table.Strings(field)) items.Add(std::move(text));
}

template <class Message>
void CopyTables(const FlatTable& table, int field, void (*copy)(const FlatTable&, Message&), Repeated<Message>& items) {
  for (const FlatTable& item : table.Tables(field)) copy(item, *items.Add());
}

void CopyDimension(const FlatTable& table, proto::TensorShapeProto::Dimension& dim) {
  constexpr int kExtent = 0, kDenotation = 1;
  constexpr int kKind = 0, kNumber = 1, kName = 2;  // Of the extent. Its kind is the position of the field that is set.
  dim.set_denotation(table.String(kDenotation));
  const FlatTable extent = table.Table(kExtent);
  const auto kind = extent.Scalar<uint8_t>(kKind);
  if (kind == kNumber) dim.set_dim_value(extent.Scalar<int64_t>(kNumber));
  if (kind == kName) dim.set_dim_param(extent.String(kName));
}

void CopyType(const FlatTable& table, proto::TypeProto& type) {
  constexpr int kKind = 1, kValue = 2;
  constexpr uint8_t kTensor = 1, kSequence = 2, kMap = 3;
  const auto kind = table.Scalar<uint8_t>(kKind);
  const FlatTable value = table.Table(kValue);
  if (kind == kTensor) {
    constexpr int kElement = 0, kShape = 1, kDimsOfShape = 0;
    proto::TypeProto::Tensor& tensor = *type.mutable_tensor_type();
    tensor.set_elem_type(value.Scalar<int32_t>(kElement));
    if (!value.Has(kShape)) return;
    CopyTables(value.Table(kShape), kDimsOfShape, CopyDimension, *tensor.mutable_shape()->mutable_dim());
  } else if (kind == kSequence) {
    constexpr int kItem = 0;
    CopyType(value.Table(kItem), *type.mutable_sequence_type()->mutable_elem_type());
  } else if (kind == kMap) {
    constexpr int kKey = 0, kMapped = 1;
    type.mutable_map_type()->set_key_type(value.Scalar<int32_t>(kKey));
    CopyType(value.Table(kMapped), *type.mutable_map_type()->mutable_value_type());
  }
}

void CopyTensor(const FlatTable& table, proto::TensorProto& tensor) {
  constexpr int kName = 0, kDims = 2, kElement = 3, kRawData = 4, kStrings = 5, kExternalOffset = 6;
  tensor.set_name(table.String(kName));
  CopyScalars(table, kDims, *tensor.mutable_dims());
  tensor.set_data_type(table.Scalar<int32_t>(kElement));
  CopyStrings(table, kStrings, *tensor.mutable_string_data());
  if (table.Scalar<int64_t>(kExternalOffset, -1) >= 0) {
    table.buffer().Fail(InvalidModel("the data of \"{}\" lies elsewhere, as only a checkpoint's may", tensor.name()));
  }
  const FlatTable::Vector raw = table.Locate(kRawData, 1);
  if (raw.count >= kSmallestEmbedded) return ReferToEmbedded(raw.offset, raw.count, tensor);
  tensor.set_raw_data(table.String(kRawData));
}

void CopySparseTensor(const FlatTable& table, proto::SparseTensorProto& tensor) {
  constexpr int kValues = 0, kIndices = 1, kDims = 2;
  CopyTensor(table.Table(kValues), *tensor.mutable_values());
  CopyTensor(table.Table(kIndices), *tensor.mutable_indices());
  CopyScalars(table, kDims, *tensor.mutable_dims());
}

void CopyGraph(const FlatTable& table, proto::GraphProto& graph);

void CopyAttribute(const FlatTable& table, proto::AttributeProto& attribute) {
  constexpr int kName = 0, kType = 2, kFloat = 3, kInt = 4, kString = 5, kTensor = 6, kGraph = 7, kFloats = 8,
                kInts = 9, kStrings = 10, kTensors = 11;
  attribute.set_name(table.String(kName));
  const auto type = table.Scalar<int32_t>(kType);
  if (proto::AttributeProto::AttributeType_IsValid(type)) {
    attribute.set_type(static_cast<proto::AttributeProto::AttributeType>(type));
  }
  switch (attribute.type()) {
    case proto::AttributeProto::FLOAT:
      return attribute.set_f(table.Scalar<float>(kFloat));
    case proto::AttributeProto::INT:
      return attribute.set_i(table.Scalar<int64_t>(kInt));
    case proto::AttributeProto::STRING:
      return attribute.set_s(table.String(kString));
    case proto::AttributeProto::TENSOR:
      return CopyTensor(table.Table(kTensor), *attribute.mutable_t());
    case proto::AttributeProto::GRAPH:
      return CopyGraph(table.Table(kGraph), *attribute.mutable_g());
    case proto::AttributeProto::FLOATS:
      return CopyScalars(table, kFloats, *attribute.mutable_floats());
    case proto::AttributeProto::INTS:
      return CopyScalars(table, kInts, *attribute.mutable_ints());
    case proto::AttributeProto::STRINGS:
      return CopyStrings(table, kStrings, *attribute.mutable_strings());
    case proto::AttributeProto::TENSORS:
      return CopyTables(table, kTensors, CopyTensor, *attribute.mutable_tensors());
    default:
      table.buffer().Fail(
          InvalidModel("the file is damaged: attribute \"{}\" has the type {}", attribute.name(), type));
  }
}

void CopyNode(const FlatTable& table, proto::NodeProto& node) {
  constexpr int kName = 0, kDomain = 2, kOperator = 5, kInputs = 8, kOutputs = 9, kAttributes = 10;
  node.set_name(table.String(kName));
  node.set_domain(table.String(kDomain));
  node.set_op_type(table.String(kOperator));
  CopyStrings(table, kInputs, *node.mutable_input());
  CopyStrings(table, kOutputs, *node.mutable_output());
  CopyTables(table, kAttributes, CopyAttribute, *node.mutable_attribute());
}

void CopyGraph(const FlatTable& table, proto::GraphProto& graph) {
  constexpr int kInitializers = 0, kValues = 1, kNodes = 2, kInputs = 5, kOutputs = 6, kSparseInitializers = 7;
  constexpr int kNameOfValue = 0, kTypeOfValue = 2;
  CopyTables(table, kInitializers, CopyTensor, *graph.mutable_initializer());
  CopyTables(table, kSparseInitializers, CopySparseTensor, *graph.mutable_sparse_initializer());
  CopyTables(table, kNodes, CopyNode, *graph.mutable_node());

  std::unordered_map<std::string, FlatTable> values;
  for (const FlatTable& value : table.Tables(kValues)) values.emplace(value.String(kNameOfValue), value);
  const auto copy_ports = [&](int field, Repeated<proto::ValueInfoProto>& ports) {
    for (const std::string& name : table.Strings(field)) {
      proto::ValueInfoProto& port = *ports.Add();
      port.set_name(name);
      const auto found = values.find(name);
      if (found != values.end()) CopyType(found->second.Table(kTypeOfValue), *port.mutable_type());
    }
  };
  copy_ports(kInputs, *graph.mutable_input());
  copy_ports(kOutputs, *graph.mutable_output());
}

void CopyOpset(const FlatTable& table, proto::OperatorSetIdProto& opset) {
  constexpr int kDomain = 0, kVersion = 1;
  opset.set_domain(table.String(kDomain));
  opset.set_version(table.Scalar<int64_t>(kVersion));
}

void CopyProperty(const FlatTable& table, proto::StringStringEntryProto& property) {
  constexpr int kKey = 0, kValue = 1;
  property.set_key(table.String(kKey));
  property.set_value(table.String(kValue));
}

void CopyModel(const FlatTable& table, proto::ModelProto& model) {
  constexpr int kIrVersion = 0, kOpsets = 1, kProducer = 2, kDomain = 4, kVersion = 5, kDescription = 6, kGraph = 7,
                kGraphDescription = 8, kProperties = 9;
  if (!table.Has(kGraph)) table.buffer().Fail(InvalidModel("the file is damaged: it holds no graph"));
  model.set_ir_version(table.Scalar<int64_t>(kIrVersion));
  CopyTables(table, kOpsets, CopyOpset, *model.mutable_opset_import());
  model.set_producer_name(table.String(kProducer));
  model.set_domain(table.String(kDomain));
  model.set_model_version(table.Scalar<int64_t>(kVersion));
  model.set_doc_string(table.String(kDescription));
  CopyTables(table, kProperties, CopyProperty, *model.mutable_metadata_props());
  CopyGraph(table.Table(kGraph), *model.mutable_graph());
  model.mutable_graph()->set_doc_string(table.String(kGraphDescription));
}

}  // namespace

bool LooksLikeOrtFormat(std::string_view head) { return head.size() >= 8 && head.substr(4, 4) == "ORTM"; }

Status ParseOrtFormat(InputFile& file, proto::ModelProto& model) {
  constexpr int kVersion = 0, kModel = 1;
  FlatBuffer buffer(file);
  const FlatTable session = buffer.Root();
  const std::string text = session.String(kVersion);
  int version = 0;
  std::from_chars(text.data(), text.data() + text.size(), version);
  if (version > kNewestVersion) {
    buffer.Fail(Unsupported("it has version {}, but the newest known is {}; pass the .onnx file that it was made from",
                            version, kNewestVersion));
  }
  model.Clear();
  CopyModel(session.Table(kModel), model);
  return buffer.status().In("in ONNX Runtime's format");
}

}  // namespace upflow::onnx
