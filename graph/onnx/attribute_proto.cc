#include "graph/onnx/attribute_proto.h"

#include "graph/onnx/tensor_proto.h"
#include "graph/ops/control/sequence.h"

namespace upflow::onnx {
namespace {

using Message = proto::AttributeProto;

// Attributes are searched one by one. No operator has more than a few dozen.
constexpr int kMostAttributes = 256;

// The first IR version had no `type` field.
Message::AttributeType TypeOfAttribute(const Message& message) {
  if (message.type() != Message::UNDEFINED) return message.type();
  if (message.has_f()) return Message::FLOAT;
  if (message.has_i()) return Message::INT;
  if (message.has_s()) return Message::STRING;
  if (message.has_t()) return Message::TENSOR;
  if (message.has_g()) return Message::GRAPH;
  if (message.floats_size() > 0) return Message::FLOATS;
  if (message.strings_size() > 0) return Message::STRINGS;
  return Message::INTS;
}

template <class T, class Field>
Attribute ListOf(const Field& field) {
  return std::vector<T>(field.begin(), field.end());
}

Extents VectorExtents(size_t size) { return {static_cast<int64_t>(size)}; }

Result<Attribute> ReadAttribute(const Message& message, RawDataSource& source) {
  const auto tensor = [](Result<Tensor> read) -> Result<Attribute> {
    if (!read.ok()) return read.status();
    return Attribute(*std::move(read));
  };
  switch (const Message::AttributeType type = TypeOfAttribute(message)) {
    case Message::FLOAT:
      return Attribute(message.f());
    case Message::INT:
      return Attribute(message.i());
    case Message::STRING:
      return Attribute(message.s());
    case Message::TENSOR:
      return tensor(ReadTensor(message.t(), source));
    case Message::SPARSE_TENSOR:
      return tensor(ReadSparseTensor(message.sparse_tensor(), source));
    case Message::FLOATS:
      return ListOf<float>(message.floats());
    case Message::INTS:
      return ListOf<int64_t>(message.ints());
    case Message::STRINGS:
      return ListOf<std::string>(message.strings());
    case Message::TYPE_PROTO: {
      UF_ASSIGN_OR_RETURN(const DeclaredType declared, ReadType(message.tp()));
      return Attribute(std::vector{static_cast<int64_t>(declared.kind), static_cast<int64_t>(declared.dtype)});
    }
    default:
      return InvalidModel("it has the type {}, which this operator does not take", Message::AttributeType_Name(type));
  }
}

}  // namespace

Result<DeclaredType> ReadType(const proto::TypeProto& message) {
  if (message.has_sparse_tensor_type()) {
    const proto::TypeProto::SparseTensor& sparse = message.sparse_tensor_type();
    UF_ASSIGN_OR_RETURN(const DType dtype, ReadDType(sparse.elem_type()));
    return DeclaredType{.kind = Kind::kTensor, .dtype = dtype, .shape = sparse.has_shape() ? &sparse.shape() : nullptr};
  }
  const bool optional = message.has_optional_type();
  const proto::TypeProto& held = optional ? message.optional_type().elem_type() : message;
  const bool sequence = held.has_sequence_type();
  const proto::TypeProto& item = sequence ? held.sequence_type().elem_type() : held;
  if (item.value_case() == proto::TypeProto::VALUE_NOT_SET) return InvalidModel("it declares no type");
  if (!item.has_tensor_type()) {
    return Unsupported("only tensors, sequences of tensors and optionals of either are supported, and it is none");
  }
  UF_ASSIGN_OR_RETURN(const DType dtype, ReadDType(item.tensor_type().elem_type()));
  const Kind present = sequence ? Kind::kSequence : Kind::kTensor;
  const Kind maybe = sequence ? Kind::kOptionalSequence : Kind::kOptionalTensor;
  return DeclaredType{.kind = optional ? maybe : present,
                      .dtype = dtype,
                      .shape = item.tensor_type().has_shape() ? &item.tensor_type().shape() : nullptr};
}

proto::TypeProto WriteType(const Type& type) {
  proto::TypeProto message;
  proto::TypeProto* inner = &message;
  const bool sequence = ops::IsSequence(type.kind);
  if (ops::IsOptional(type.kind)) inner = inner->mutable_optional_type()->mutable_elem_type();
  if (sequence) inner = inner->mutable_sequence_type()->mutable_elem_type();
  inner->mutable_tensor_type()->set_elem_type(static_cast<int>(type.dtype));
  if (!type.shape) return message;
  proto::TensorShapeProto* shape = inner->mutable_tensor_type()->mutable_shape();
  for (const Dim& dim : *type.shape) {
    proto::TensorShapeProto::Dimension* extent = shape->add_dim();
    if (dim.is_static() && !sequence) extent->set_dim_value(dim.value());
  }
  return message;
}

const proto::AttributeProto& AttributeOf(const proto::NodeProto& node, std::string_view name) {
  const auto found = std::ranges::find(node.attribute(), name, &proto::AttributeProto::name);
  return found != node.attribute().end() ? *found : proto::AttributeProto::default_instance();
}

Result<Attributes> ReadAttributes(const proto::NodeProto& node, bool skip_graphs, RawDataSource& source) {
  if (node.attribute_size() > kMostAttributes) {
    return Unsupported("it has {} attributes, but the limit is {}", node.attribute_size(), kMostAttributes);
  }
  Attributes attributes;
  for (const Message& message : node.attribute()) {
    if (skip_graphs && message.has_g()) continue;
    if (message.name().starts_with("__")) continue;  // ONNX leaves such names to tools.
    if (attributes.Has(message.name())) return InvalidModel("attribute \"{}\" is given twice", message.name());
    UF_ASSIGN_OR_RETURN(Attribute value, ReadAttribute(message, source).In("attribute \"{}\"", message.name()));
    attributes.Set(message.name(), std::move(value));
  }
  return attributes;
}

Status WriteAttribute(const Attributes::Entry& attribute, Message& message) {
  message.set_name(attribute.name);
  if (const auto* integer = std::get_if<int64_t>(&attribute.value)) {
    message.set_type(Message::INT);
    message.set_i(*integer);
  } else if (const auto* real = std::get_if<float>(&attribute.value)) {
    message.set_type(Message::FLOAT);
    message.set_f(*real);
  } else if (const auto* text = std::get_if<std::string>(&attribute.value)) {
    message.set_type(Message::STRING);
    message.set_s(*text);
  } else if (const auto* tensor = std::get_if<Tensor>(&attribute.value)) {
    message.set_type(Message::TENSOR);
    WriteTensor(*tensor, *message.mutable_t());
  } else if (const auto* integers = std::get_if<std::vector<int64_t>>(&attribute.value)) {
    message.set_type(Message::INTS);
    message.mutable_ints()->Assign(integers->begin(), integers->end());
  } else if (const auto* reals = std::get_if<std::vector<float>>(&attribute.value)) {
    message.set_type(Message::FLOATS);
    message.mutable_floats()->Assign(reals->begin(), reals->end());
  } else if (const auto* texts = std::get_if<std::vector<std::string>>(&attribute.value)) {
    message.set_type(Message::STRINGS);
    message.mutable_strings()->Assign(texts->begin(), texts->end());
  } else {
    return Unsupported("attribute \"{}\" is a graph, which only a model can hold", attribute.name);
  }
  return Ok();
}

Status WriteCall(const Node& node, std::span<const Type> input_types, proto::NodeProto& call) {
  call.set_name(node.name.empty() ? node.op : node.name);
  call.set_domain(node.domain);
  call.set_op_type(node.op);
  for (const Attributes::Entry& attribute : node.attributes.entries()) {
    UF_RETURN_IF_ERROR(WriteAttribute(attribute, *call.add_attribute()));
  }
  for (size_t i = 0; i < input_types.size(); ++i) {
    call.add_input(input_types[i].dtype == DType::kUndefined ? "" : fmt::format("input_{}", i));
  }
  for (size_t i = 0; i < node.outputs.size(); ++i) {
    call.add_output(node.outputs[i] == kNoValue ? "" : fmt::format("output_{}", i));
  }
  return Ok();
}

Result<Tensor> ReadConstant(const proto::NodeProto& node, RawDataSource& source) {
  if (node.attribute_size() != 1 || node.output_size() != 1) {
    return InvalidModel("it has {} attributes and {} outputs, but needs one of each", node.attribute_size(),
                        node.output_size());
  }
  UF_ASSIGN_OR_RETURN(Attribute value, ReadAttribute(node.attribute(0), source));
  if (const auto* integer = std::get_if<int64_t>(&value)) return Tensor::FromInts(DType::kInt64, {}, {integer, 1});
  if (const auto* real = std::get_if<float>(&value)) return Tensor(DType::kFloat32, {}, real).Clone();
  if (const auto* text = std::get_if<std::string>(&value)) return Tensor::FromStrings({}, {*text});
  if (const auto* integers = std::get_if<std::vector<int64_t>>(&value)) {
    return Tensor::FromInts(DType::kInt64, VectorExtents(integers->size()), *integers);
  }
  if (const auto* reals = std::get_if<std::vector<float>>(&value)) {
    return Tensor(DType::kFloat32, VectorExtents(reals->size()), reals->data()).Clone();
  }
  if (const auto* texts = std::get_if<std::vector<std::string>>(&value)) {
    return Tensor::FromStrings(VectorExtents(texts->size()), *texts);
  }
  return std::get<Tensor>(std::move(value));
}

}  // namespace upflow::onnx
