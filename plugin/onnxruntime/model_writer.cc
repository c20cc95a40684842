#include "plugin/onnxruntime/model_writer.h"

#include <fmt/format.h>
#include <onnx/onnx_pb.h>

#include <climits>
#include <filesystem>
#include <unordered_set>

namespace upflow::ort {
namespace {

namespace proto = ::upflow_onnx;

constexpr int kIrVersion = 10;
// A larger weight is lent to the loader beside the message, which would copy it twice more and cannot pass 2 GB.
constexpr size_t kLargestEmbedded = 1024;

// How much of a declared shape holds in every run.
enum class Trust { kRank, kExtents, kNames };

void WriteTensorType(const OrtTensorTypeAndShapeInfo* info, Trust trust, proto::TypeProto::Tensor& type) {
  const auto [dtype, dims] = TypeOf(info);
  type.set_elem_type(dtype);
  if (release >= kShowsRanks ? !api->TensorTypeAndShape_HasShape(info) : dims.empty()) return;
  const auto names = List<const char*>(api->GetDimensionsCount, api->GetSymbolicDimensions, info);
  proto::TensorShapeProto& shape = *type.mutable_shape();
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    proto::TensorShapeProto::Dimension& dim = *shape.add_dim();
    if (dims[axis] >= 0 && trust != Trust::kRank) dim.set_dim_value(dims[axis]);
    if (dims[axis] < 0 && trust == Trust::kNames) dim.set_dim_param(names[axis]);
  }
}

// Writes nothing for a type that Upflow does not have, so that the loader refuses it where it matters.
void WriteType(const OrtTypeInfo* info, Trust trust, proto::TypeProto& type) {
  const auto kind = info != nullptr ? Ask<ONNXType>(api->GetOnnxTypeFromTypeInfo, info) : ONNX_TYPE_UNKNOWN;
  if (kind == ONNX_TYPE_TENSOR) {
    WriteTensorType(Ask<const OrtTensorTypeAndShapeInfo*>(api->CastTypeInfoToTensorInfo, info), trust,
                    *type.mutable_tensor_type());
  } else if (kind == ONNX_TYPE_SEQUENCE) {
    const auto* sequence = Ask<const OrtSequenceTypeInfo*>(api->CastTypeInfoToSequenceTypeInfo, info);
    const Owned<OrtTypeInfo> element(Ask<OrtTypeInfo*>(api->GetSequenceElementType, sequence), api->ReleaseTypeInfo);
    WriteType(element.get(), trust, *type.mutable_sequence_type()->mutable_elem_type());
  } else if (kind == ONNX_TYPE_OPTIONAL) {
    const auto* optional = Ask<const OrtOptionalTypeInfo*>(api->CastTypeInfoToOptionalTypeInfo, info);
    const Owned<OrtTypeInfo> element(Ask<OrtTypeInfo*>(api->GetOptionalContainedTypeInfo, optional),
                                     api->ReleaseTypeInfo);
    WriteType(element.get(), trust, *type.mutable_optional_type()->mutable_elem_type());
  }
}

void WriteInput(const OrtValueInfo* value, Trust trust, proto::GraphProto& graph) {
  proto::ValueInfoProto& input = *graph.add_input();
  input.set_name(std::string(NameOf(value)));
  WriteType(TypeInfoOf(value), trust, *input.mutable_type());
}

// ONNX Runtime checks only a model's inputs. An inner value's `value_info` may date from before they were made dynamic,
// and what a loop carries may outgrow its declaration.
Trust TrustIn(const OrtValueInfo* value, const Fragment& fragment) {
  if (IsConstant(value)) return Trust::kExtents;
  if (fragment.is_in_body) return Trust::kRank;
  if (Ask<bool>(api->ValueInfo_IsRequiredGraphInput, value)) return Trust::kNames;
  return Ask<bool>(api->ValueInfo_IsOptionalGraphInput, value) ? Trust::kExtents : Trust::kRank;
}

template <class T>
std::vector<T> ReadAttribute(const OrtOpAttr* attribute, OrtOpAttrType type) {
  size_t size = 0;
  const Owned<OrtStatus> too_small(api->ReadOpAttr(attribute, type, nullptr, 0, &size), api->ReleaseStatus);
  std::vector<T> items(size / sizeof(T));
  if (size != 0) Check(api->ReadOpAttr(attribute, type, items.data(), size, &size));
  return items;
}

void WriteShape(const TensorType& type, proto::TensorProto& tensor) {
  tensor.mutable_dims()->Assign(type.dims.begin(), type.dims.end());
  tensor.set_data_type(type.dtype);
}

void WriteTensor(const OrtValue* value, proto::TensorProto& tensor) {
  const TensorType type = TypeOf(value);
  WriteShape(type, tensor);
  if (type.dtype != UF_STRING) return tensor.set_raw_data(std::string(BytesOf(value)));
  for (std::string& text : StringsOf(value)) tensor.add_string_data(std::move(text));
}

void WriteAttribute(const OrtOpAttr* attribute, OrtOpAttrType type, proto::AttributeProto& message) {
  message.set_name(Ask<const char*>(api->OpAttr_GetName, attribute));
  switch (type) {
    case ORT_OP_ATTR_INT:
      message.set_i(ReadAttribute<int64_t>(attribute, type).at(0));
      return message.set_type(proto::AttributeProto::INT);
    case ORT_OP_ATTR_INTS:
      for (const int64_t item : ReadAttribute<int64_t>(attribute, type)) message.add_ints(item);
      return message.set_type(proto::AttributeProto::INTS);
    case ORT_OP_ATTR_FLOAT:
      message.set_f(ReadAttribute<float>(attribute, type).at(0));
      return message.set_type(proto::AttributeProto::FLOAT);
    case ORT_OP_ATTR_FLOATS:
      for (const float item : ReadAttribute<float>(attribute, type)) message.add_floats(item);
      return message.set_type(proto::AttributeProto::FLOATS);
    case ORT_OP_ATTR_STRING: {
      const std::vector<char> text = ReadAttribute<char>(attribute, type);
      message.set_s(std::string(text.begin(), text.end()));
      return message.set_type(proto::AttributeProto::STRING);
    }
    case ORT_OP_ATTR_STRINGS: {
      const std::vector<char> terminated = ReadAttribute<char>(attribute, type);
      for (size_t start = 0; start < terminated.size(); start += message.strings().rbegin()->size() + 1) {
        message.add_strings(&terminated[start]);
      }
      return message.set_type(proto::AttributeProto::STRINGS);
    }
    case ORT_OP_ATTR_TENSOR: {
      const Owned<OrtValue> value(Ask<OrtValue*>(api->OpAttr_GetTensorAttributeAsOrtValue, attribute),
                                  api->ReleaseValue);
      WriteTensor(value.get(), *message.mutable_t());
      return message.set_type(proto::AttributeProto::TENSOR);
    }
    default:
      throw uf::Error(UF_UNSUPPORTED,
                      fmt::format("ONNX Runtime does not show a provider the attribute {}", message.name()));
  }
}

class ModelWriter {
 public:
  explicit ModelWriter(const Fragment& fragment) : fragment_(fragment) {
    const std::filesystem::path model = Ask<const char*>(api->Graph_GetModelPath, fragment.graph);
    if (!model.empty()) folder_ = std::filesystem::absolute(model).parent_path();
  }

  // Of the external data; empty for a model from memory.
  const std::filesystem::path& folder() const { return folder_; }
  // The weights that Write() has left out.
  const std::vector<uf_initializer>& lent() const { return lent_; }

  std::string Write() {
    proto::ModelProto model;
    model.set_ir_version(kIrVersion);
    proto::GraphProto& graph = *model.mutable_graph();
    WriteNodesAndOutputs(fragment_.nodes, fragment_.outputs, graph);
    for (const OrtValueInfo* value : fragment_.inputs) WriteInput(value, TrustIn(value, fragment_), graph);
    for (const OrtValueInfo* value : fragment_.constants) WriteConstant(value, *graph.add_initializer());

    const auto count = Ask<size_t>(api->Graph_GetNumOperatorSets, fragment_.graph);
    std::vector<const char*> domains(count);
    std::vector<int64_t> versions(count);
    Check(api->Graph_GetOperatorSets(fragment_.graph, domains.data(), versions.data(), count));
    for (size_t i = 0; i < count; ++i) {
      proto::OperatorSetIdProto& opset = *model.add_opset_import();
      opset.set_domain(domains[i]);
      opset.set_version(versions[i]);
    }
    if (model.ByteSizeLong() > INT_MAX) {
      throw uf::Error(UF_UNSUPPORTED, "over 2 GB of its weights are strings, narrower than a byte, or inside bodies");
    }
    return model.SerializeAsString();
  }

 private:
  // Upflow infers the types of outputs.
  void WriteNodesAndOutputs(const Nodes& nodes, const Values& outputs, proto::GraphProto& graph) {
    for (const OrtNode* node : nodes) WriteNode(node, *graph.add_node());
    for (const OrtValueInfo* value : outputs) graph.add_output()->set_name(std::string(NameOf(value)));
  }

  void WriteBody(const OrtGraph* body, proto::GraphProto& graph) {
    WriteNodesAndOutputs(NodesOf(body),
                         List<const OrtValueInfo*>(api->Graph_GetNumOutputs, api->Graph_GetOutputs, body), graph);
    for (const auto* value : List<const OrtValueInfo*>(api->Graph_GetNumInputs, api->Graph_GetInputs, body)) {
      if (!IsConstant(value)) WriteInput(value, Trust::kExtents, graph);
    }
    for (const auto* value :
         List<const OrtValueInfo*>(api->Graph_GetNumInitializers, api->Graph_GetInitializers, body)) {
      if (fragment_.added->Has(NameOf(value))) {
        throw uf::Error(UF_UNSUPPORTED, fmt::format("\"{}\" is replaced inside a body", NameOf(value)));
      }
      names_in_bodies_.insert(NameOf(value));
      WriteConstant(value, *graph.add_initializer());
    }
  }

  void WriteNode(const OrtNode* node, proto::NodeProto& message) {
    message.set_name(std::string(NameOf(node)));
    message.set_op_type(std::string(OpOf(node)));
    message.set_domain(Ask<const char*>(api->Node_GetDomain, node));
    for (const OrtValueInfo* value : InputsOf(node)) message.add_input(std::string(NameOf(value)));
    for (const OrtValueInfo* value : OutputsOf(node)) message.add_output(std::string(NameOf(value)));

    for (const auto* attribute : List<const OrtOpAttr*>(api->Node_GetNumAttributes, api->Node_GetAttributes, node)) {
      OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
      const Owned<OrtStatus> unknown(api->OpAttr_GetType(attribute, &type), api->ReleaseStatus);
      if (type != ORT_OP_ATTR_GRAPH) WriteAttribute(attribute, type, *message.add_attribute());
    }
    for (const auto& [name, body] : BodiesOf(node)) {
      proto::AttributeProto& attribute = *message.add_attribute();
      attribute.set_name(std::string(name));
      attribute.set_type(proto::AttributeProto::GRAPH);
      WriteBody(body, *attribute.mutable_g());
    }
  }

  void WriteConstant(const OrtValueInfo* value, proto::TensorProto& tensor) {
    const std::string_view name = NameOf(value);
    tensor.set_name(std::string(name));
    if (ReferToFile(value, tensor)) return;
    const auto* contents = Ask<const OrtValue*>(api->ValueInfo_GetInitializerValue, value);
    if (contents == nullptr) {
      throw uf::Error(UF_UNSUPPORTED, fmt::format("ONNX Runtime does not show a provider \"{}\"", name));
    }
    const TensorType type = TypeOf(contents);
    // Weights are lent by name, and bodies may repeat one.
    const bool may_lend = HasWholeBytes(type.dtype) && type.dtype != UF_STRING && !names_in_bodies_.contains(name);
    const std::string_view bytes = may_lend ? BytesOf(contents) : "";
    if (bytes.size() <= kLargestEmbedded) return WriteTensor(contents, tensor);
    WriteShape(type, tensor);
    views_.push_back(uf::Tensor::Wrap(type.dtype, type.dims, const_cast<char*>(bytes.data()), bytes.size()));
    lent_.push_back({Ask<const char*>(api->GetValueInfoName, value), views_.back().get()});
  }

  // A weight in a file beside the model is passed by reference, for Upflow to map.
  bool ReferToFile(const OrtValueInfo* value, proto::TensorProto& tensor) const {
    const Owned<OrtExternalInitializerInfo> file(
        Ask<OrtExternalInitializerInfo*>(api->ValueInfo_GetExternalInitializerInfo, value),
        api->ReleaseExternalInitializerInfo);
    const char* location = file ? api->ExternalInitializerInfo_GetFilePath(file.get()) : "";
    if (!file || folder_.empty() || !std::filesystem::is_regular_file(folder_ / location)) return false;
    WriteShape(TypeOf(TensorInfoOf(value)), tensor);
    const auto add = [&](const std::string& key, const std::string& text) {
      proto::StringStringEntryProto& entry = *tensor.add_external_data();
      entry.set_key(key);
      entry.set_value(text);
    };
    add("location", location);
    add("offset", std::to_string(api->ExternalInitializerInfo_GetFileOffset(file.get())));
    tensor.set_data_location(proto::TensorProto::EXTERNAL);
    return true;
  }

  const Fragment& fragment_;
  std::filesystem::path folder_;
  std::unordered_set<std::string_view> names_in_bodies_;
  uf::Tensors views_;
  std::vector<uf_initializer> lent_;
};

}  // namespace

uf::Model Load(const uf::Device& device, const Fragment& fragment, uint32_t flags) {
  ModelWriter writer(fragment);
  const std::string model = writer.Write();
  return uf::Model::FromMemory(device, model,
                               {.flags = flags,
                                .external_data_dir = writer.folder().c_str(),
                                .initializers = writer.lent().data(),
                                .initializer_count = writer.lent().size()});
}

}  // namespace upflow::ort
