#include "plugin/onnxruntime/model_writer.h"

#include <fmt/format.h>

#include <filesystem>

#include "plugin/onnxruntime/message.h"

namespace upflow::ort {
namespace {

// Field numbers of onnx.proto.
struct ModelProto {
  enum { kIrVersion = 1, kGraph = 7, kOpsetImport = 8 };
};
struct OperatorSetIdProto {
  enum { kDomain = 1, kVersion = 2 };
};
struct GraphProto {
  enum { kNode = 1, kInitializer = 5, kInput = 11, kOutput = 12 };
};
struct NodeProto {
  enum { kInput = 1, kOutput = 2, kName = 3, kOpType = 4, kAttribute = 5, kDomain = 7 };
};
struct AttributeProto {
  enum { kName = 1, kF = 2, kI = 3, kS = 4, kT = 5, kG = 6, kFloats = 7, kInts = 8, kStrings = 9, kType = 20 };
  enum { kGraphType = 5 };  // upflow.h has the other values of kType.
};
struct TensorProto {
  enum { kDims = 1, kDataType = 2, kStringData = 6, kName = 8, kRawData = 9, kExternalData = 13, kDataLocation = 14 };
  enum { kKey = 1, kValue = 2 };  // Of an entry of kExternalData.
};
struct ValueInfoProto {
  enum { kName = 1, kType = 2 };
};
struct TypeProto {
  enum { kTensor = 1, kSequence = 4, kOptional = 9 };
  enum { kElement = 1, kShape = 2 };  // Of each of those.
};
struct TensorShapeProto {
  enum { kDim = 1 };
  enum { kValue = 1, kParam = 2 };  // Of a kDim.
};

constexpr int kIrVersion = 10;

// How much of a declared shape holds in every run.
enum class Trust { kRank, kExtents, kNames };

Message WriteTensorType(const OrtTensorTypeAndShapeInfo* info, Trust trust) {
  const auto [dtype, dims] = TypeOf(info);
  Message type;
  type.Number(TypeProto::kElement, dtype);
  if (release >= kShowsRanks ? !api->TensorTypeAndShape_HasShape(info) : dims.empty()) return type;
  const auto names = List<const char*>(api->GetDimensionsCount, api->GetSymbolicDimensions, info);
  Message shape;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    Message dim;
    if (dims[axis] >= 0 && trust != Trust::kRank) dim.Number(TensorShapeProto::kValue, dims[axis]);
    if (dims[axis] < 0 && trust == Trust::kNames) dim.Text(TensorShapeProto::kParam, names[axis]);
    shape.Take(TensorShapeProto::kDim, dim);
  }
  type.Take(TypeProto::kShape, shape);
  return type;
}

// Empty for a type that Upflow does not have, so that the loader refuses it where it matters.
Message WriteType(const OrtTypeInfo* info, Trust trust) {
  Message type;
  const auto contain = [&](int field, const OrtTypeInfo* element) {
    type.Take(field, Message().Take(TypeProto::kElement, WriteType(element, trust)));
  };
  const auto kind = info != nullptr ? Ask<ONNXType>(api->GetOnnxTypeFromTypeInfo, info) : ONNX_TYPE_UNKNOWN;
  if (kind == ONNX_TYPE_TENSOR) {
    type.Take(TypeProto::kTensor,
              WriteTensorType(Ask<const OrtTensorTypeAndShapeInfo*>(api->CastTypeInfoToTensorInfo, info), trust));
  } else if (kind == ONNX_TYPE_SEQUENCE) {
    const auto* sequence = Ask<const OrtSequenceTypeInfo*>(api->CastTypeInfoToSequenceTypeInfo, info);
    const Owned<OrtTypeInfo> element(Ask<OrtTypeInfo*>(api->GetSequenceElementType, sequence), api->ReleaseTypeInfo);
    contain(TypeProto::kSequence, element.get());
  } else if (kind == ONNX_TYPE_OPTIONAL) {
    const auto* optional = Ask<const OrtOptionalTypeInfo*>(api->CastTypeInfoToOptionalTypeInfo, info);
    const Owned<OrtTypeInfo> element(Ask<OrtTypeInfo*>(api->GetOptionalContainedTypeInfo, optional),
                                     api->ReleaseTypeInfo);
    contain(TypeProto::kOptional, element.get());
  }
  return type;
}

Message WriteInput(const OrtValueInfo* value, Trust trust) {
  Message input;
  input.Text(ValueInfoProto::kName, NameOf(value)).Take(ValueInfoProto::kType, WriteType(TypeInfoOf(value), trust));
  return input;
}

// Names on inner values are the exporter's guesses, and what a loop carries may outgrow its declaration.
Trust TrustIn(const OrtValueInfo* value, const Fragment& fragment) {
  if (!Ask<bool>(api->ValueInfo_IsRequiredGraphInput, value)) return Trust::kExtents;
  return fragment.is_in_body ? Trust::kRank : Trust::kNames;
}

template <class T>
std::vector<T> ReadAttribute(const OrtOpAttr* attribute, OrtOpAttrType type) {
  size_t size = 0;
  const Owned<OrtStatus> too_small(api->ReadOpAttr(attribute, type, nullptr, 0, &size), api->ReleaseStatus);
  std::vector<T> items(size / sizeof(T));
  if (size != 0) Check(api->ReadOpAttr(attribute, type, items.data(), size, &size));
  return items;
}

Message WriteShape(const TensorType& type) {
  Message tensor;
  for (const int64_t extent : type.dims) tensor.Number(TensorProto::kDims, extent);
  tensor.Number(TensorProto::kDataType, type.dtype);
  return tensor;
}

// Borrows the elements.
Message WriteTensor(const OrtValue* value) {
  const TensorType type = TypeOf(value);
  Message tensor = WriteShape(type);
  if (type.dtype == UF_STRING) {
    for (const std::string& text : StringsOf(value)) tensor.Text(TensorProto::kStringData, text);
  } else {
    tensor.Borrow(TensorProto::kRawData, BytesOf(value));
  }
  return tensor;
}

class ModelWriter {
 public:
  explicit ModelWriter(const Fragment& fragment) : fragment_(fragment) {
    const std::filesystem::path model = Ask<const char*>(api->Graph_GetModelPath, fragment.graph);
    if (!model.empty()) folder_ = std::filesystem::absolute(model).parent_path();
  }

  // Of the external data; empty for a model from memory.
  const std::filesystem::path& folder() const { return folder_; }

  std::string Write() {
    Message graph = WriteGraph(fragment_);
    for (const OrtValueInfo* value : fragment_.inputs) {
      graph.Take(GraphProto::kInput, WriteInput(value, TrustIn(value, fragment_)));
    }
    Message model;
    model.Number(ModelProto::kIrVersion, kIrVersion).Take(ModelProto::kGraph, graph);
    const auto count = Ask<size_t>(api->Graph_GetNumOperatorSets, fragment_.graph);
    std::vector<const char*> domains(count);
    std::vector<int64_t> versions(count);
    Check(api->Graph_GetOperatorSets(fragment_.graph, domains.data(), versions.data(), count));
    for (size_t i = 0; i < count; ++i) {
      model.Take(
          ModelProto::kOpsetImport,
          Message().Text(OperatorSetIdProto::kDomain, domains[i]).Number(OperatorSetIdProto::kVersion, versions[i]));
    }
    return model.Serialize();
  }

 private:
  // All but the inputs. Upflow infers the types of outputs.
  Message WriteGraph(const Fragment& fragment) {
    Message graph;
    for (const OrtNode* node : fragment.nodes) graph.Take(GraphProto::kNode, WriteNode(node));
    for (const OrtValueInfo* value : fragment.constants) {
      graph.Take(GraphProto::kInitializer, WriteConstant(value).Text(TensorProto::kName, NameOf(value)));
    }
    for (const OrtValueInfo* value : fragment.outputs) {
      graph.Take(GraphProto::kOutput, Message().Text(ValueInfoProto::kName, NameOf(value)));
    }
    return graph;
  }

  Message WriteBody(const OrtGraph* body) {
    Message graph = WriteGraph(
        {.nodes = NodesOf(body),
         .constants = List<const OrtValueInfo*>(api->Graph_GetNumInitializers, api->Graph_GetInitializers, body),
         .outputs = List<const OrtValueInfo*>(api->Graph_GetNumOutputs, api->Graph_GetOutputs, body)});
    for (const auto* value : List<const OrtValueInfo*>(api->Graph_GetNumInputs, api->Graph_GetInputs, body)) {
      if (!IsConstant(value)) graph.Take(GraphProto::kInput, WriteInput(value, Trust::kExtents));
    }
    return graph;
  }

  Message WriteNode(const OrtNode* node) {
    Message message;
    message.Text(NodeProto::kName, NameOf(node)).Text(NodeProto::kOpType, OpOf(node));
    message.Text(NodeProto::kDomain, Ask<const char*>(api->Node_GetDomain, node));
    for (const OrtValueInfo* value : InputsOf(node)) message.Text(NodeProto::kInput, NameOf(value));
    for (const OrtValueInfo* value : OutputsOf(node)) message.Text(NodeProto::kOutput, NameOf(value));

    for (const auto* attribute : List<const OrtOpAttr*>(api->Node_GetNumAttributes, api->Node_GetAttributes, node)) {
      OrtOpAttrType type = ORT_OP_ATTR_UNDEFINED;
      const Owned<OrtStatus> unknown(api->OpAttr_GetType(attribute, &type), api->ReleaseStatus);
      if (type != ORT_OP_ATTR_GRAPH) message.Take(NodeProto::kAttribute, WriteAttribute(attribute, type));
    }
    for (const auto& [name, body] : BodiesOf(node)) {
      message.Take(NodeProto::kAttribute, Message()
                                              .Text(AttributeProto::kName, name)
                                              .Number(AttributeProto::kType, AttributeProto::kGraphType)
                                              .Take(AttributeProto::kG, WriteBody(body)));
    }
    return message;
  }

  Message WriteAttribute(const OrtOpAttr* attribute, OrtOpAttrType type) {
    const char* name = Ask<const char*>(api->OpAttr_GetName, attribute);
    Message message;
    message.Text(AttributeProto::kName, name);
    switch (type) {
      case ORT_OP_ATTR_INT:
      case ORT_OP_ATTR_INTS: {
        const bool is_list = type == ORT_OP_ATTR_INTS;
        message.Number(AttributeProto::kType, is_list ? UF_ATTRIBUTE_INTS : UF_ATTRIBUTE_INT);
        for (const int64_t item : ReadAttribute<int64_t>(attribute, type)) {
          message.Number(is_list ? AttributeProto::kInts : AttributeProto::kI, item);
        }
        return message;
      }
      case ORT_OP_ATTR_FLOAT:
      case ORT_OP_ATTR_FLOATS: {
        const bool is_list = type == ORT_OP_ATTR_FLOATS;
        message.Number(AttributeProto::kType, is_list ? UF_ATTRIBUTE_FLOATS : UF_ATTRIBUTE_FLOAT);
        for (const float item : ReadAttribute<float>(attribute, type)) {
          message.Float(is_list ? AttributeProto::kFloats : AttributeProto::kF, item);
        }
        return message;
      }
      case ORT_OP_ATTR_STRING: {
        const std::vector<char> text = ReadAttribute<char>(attribute, type);
        message.Number(AttributeProto::kType, UF_ATTRIBUTE_STRING).Text(AttributeProto::kS, {text.data(), text.size()});
        return message;
      }
      case ORT_OP_ATTR_STRINGS: {
        const std::vector<char> terminated = ReadAttribute<char>(attribute, type);
        message.Number(AttributeProto::kType, UF_ATTRIBUTE_STRINGS);
        for (size_t start = 0; start < terminated.size();) {
          const std::string_view text = &terminated[start];
          message.Text(AttributeProto::kStrings, text);
          start += text.size() + 1;
        }
        return message;
      }
      case ORT_OP_ATTR_TENSOR:
        tensors_.emplace_back(Ask<OrtValue*>(api->OpAttr_GetTensorAttributeAsOrtValue, attribute), api->ReleaseValue);
        message.Number(AttributeProto::kType, UF_ATTRIBUTE_TENSOR)
            .Take(AttributeProto::kT, WriteTensor(tensors_.back().get()));
        return message;
      default:
        throw uf::Error(UF_UNSUPPORTED, fmt::format("ONNX Runtime does not show a provider the attribute {}", name));
    }
  }

  // A weight in a file beside the model is passed by reference, for Upflow to map.
  Message WriteConstant(const OrtValueInfo* value) const {
    const Owned<OrtExternalInitializerInfo> file(
        Ask<OrtExternalInitializerInfo*>(api->ValueInfo_GetExternalInitializerInfo, value),
        api->ReleaseExternalInitializerInfo);
    const char* location = file ? api->ExternalInitializerInfo_GetFilePath(file.get()) : "";
    if (!file || folder_.empty() || !std::filesystem::is_regular_file(folder_ / location)) {
      const auto* tensor = Ask<const OrtValue*>(api->ValueInfo_GetInitializerValue, value);
      if (tensor != nullptr) return WriteTensor(tensor);
      throw uf::Error(UF_UNSUPPORTED, fmt::format("ONNX Runtime does not show a provider \"{}\"", NameOf(value)));
    }
    Message tensor = WriteShape(TypeOf(TensorInfoOf(value)));
    const auto add = [&](std::string_view key, std::string_view text) {
      tensor.Take(TensorProto::kExternalData, Message().Text(TensorProto::kKey, key).Text(TensorProto::kValue, text));
    };
    add("location", location);
    add("offset", std::to_string(api->ExternalInitializerInfo_GetFileOffset(file.get())));
    tensor.Number(TensorProto::kDataLocation, 1);
    return tensor;
  }

  const Fragment& fragment_;
  std::filesystem::path folder_;
  std::vector<Owned<OrtValue>> tensors_;  // That messages borrow.
};

}  // namespace

uf::Model Load(const uf::Device& device, const Fragment& fragment, uint32_t flags) {
  ModelWriter writer(fragment);
  return uf::Model::FromMemory(device, writer.Write(), {.flags = flags, .external_data_dir = writer.folder().c_str()});
}

}  // namespace upflow::ort
