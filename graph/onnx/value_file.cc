#include "graph/onnx/value_file.h"

#include <onnx/onnx-data_upflow_onnx.pb.h>

#include <climits>
#include <map>

#include "graph/onnx/tensor_proto.h"

namespace upflow {
namespace {

namespace proto = onnx::proto;

Status ParseMessage(std::span<const std::byte> bytes, google::protobuf::MessageLite& message, std::string_view name) {
  if (bytes.size() <= INT_MAX && message.ParseFromArray(bytes.data(), static_cast<int>(bytes.size()))) return Ok();
  return InvalidArgument("not an ONNX {}, or one that is damaged or cut short", name);
}

Status AppendTensor(const proto::TensorProto& message, ValueFile& file) {
  onnx::RawDataSource source;
  Result<Tensor> tensor = onnx::ReadTensor(message, source);
  if (!tensor.ok()) return InvalidArgument("not a valid ONNX tensor: {}", tensor.status().message());
  file.tensors.push_back(*std::move(tensor));
  return Ok();
}

// One of ZipMap's maps becomes a list of its scores, in the order of their keys.
Status AppendScores(const proto::MapProto& map, ValueFile& file) {
  ValueFile values;
  for (const proto::TensorProto& item : map.values().tensor_values()) UF_RETURN_IF_ERROR(AppendTensor(item, values));
  std::map<std::pair<int64_t, std::string>, double> by_key;
  for (int i = 0; i < std::ssize(values.tensors); ++i) {
    const Tensor& score = values.tensors[i];
    if (score.dtype() != DType::kFloat32 || score.count() != 1) return Unsupported("a map must hold float32 numbers");
    by_key[{i < map.keys_size() ? map.keys(i) : 0, i < map.string_keys_size() ? map.string_keys(i) : ""}] =
        score.DoubleAt(0);
  }
  if (by_key.size() != values.tensors.size()) return InvalidArgument("a map's values need a key each");
  std::vector<double> scores;
  scores.reserve(by_key.size());
  for (const auto& [key, score] : by_key) scores.push_back(score);
  file.tensors.push_back(Tensor::FromDoubles(DType::kFloat32, {std::ssize(scores)}, scores));
  return Ok();
}

Status AppendSequence(const proto::SequenceProto& message, ValueFile& file) {
  if (message.elem_type() == proto::SequenceProto::MAP) {
    for (const proto::MapProto& map : message.map_values()) UF_RETURN_IF_ERROR(AppendScores(map, file));
    return Ok();
  }
  if (message.elem_type() != proto::SequenceProto::TENSOR && message.elem_type() != proto::SequenceProto::UNDEFINED) {
    return Unsupported("it is a sequence of something other than tensors or maps");
  }
  for (const proto::TensorProto& item : message.tensor_values()) UF_RETURN_IF_ERROR(AppendTensor(item, file));
  return Ok();
}

void WriteSequence(const ValueFile& file, proto::SequenceProto& message) {
  message.set_elem_type(proto::SequenceProto::TENSOR);
  for (const Tensor& item : file.tensors) onnx::WriteTensor(item, *message.add_tensor_values());
}

Result<std::string> Serialize(const google::protobuf::MessageLite& message) {
  const size_t size = message.ByteSizeLong();
  if (size > INT_MAX) return Unsupported("the value takes {} bytes, but a .pb file holds at most 2 GB", size);
  return message.SerializeAsString();
}

}  // namespace

Result<ValueFile> ParseValueFile(Kind kind, std::span<const std::byte> bytes) {
  ValueFile file{.kind = kind};
  if (kind == Kind::kTensor) {
    proto::TensorProto message;
    UF_RETURN_IF_ERROR(ParseMessage(bytes, message, "TensorProto"));
    file.name = message.name();
    UF_RETURN_IF_ERROR(AppendTensor(message, file));
  } else if (kind == Kind::kSequence) {
    proto::SequenceProto message;
    UF_RETURN_IF_ERROR(ParseMessage(bytes, message, "SequenceProto"));
    file.name = message.name();
    UF_RETURN_IF_ERROR(AppendSequence(message, file));
  } else {
    proto::OptionalProto message;
    UF_RETURN_IF_ERROR(ParseMessage(bytes, message, "OptionalProto"));
    file.name = message.name();
    file.present = message.has_tensor_value() || message.has_sequence_value();
    if (!file.present) return file;
    if (message.has_tensor_value() != (kind == Kind::kOptionalTensor)) {
      return InvalidArgument("the optional must hold a {}", kind == Kind::kOptionalTensor ? "tensor" : "sequence");
    }
    UF_RETURN_IF_ERROR(message.has_tensor_value() ? AppendTensor(message.tensor_value(), file)
                                                  : AppendSequence(message.sequence_value(), file));
  }
  return file;
}

Result<std::string> SerializeValueFile(const ValueFile& file) {
  const bool holds_tensor = file.kind == Kind::kTensor || (file.kind == Kind::kOptionalTensor && file.present);
  if (holds_tensor && file.tensors.size() != 1) {
    return InvalidArgument("\"{}\" is one tensor, but {} were given", file.name, file.tensors.size());
  }
  if (file.kind == Kind::kTensor) {
    proto::TensorProto message;
    message.set_name(file.name);
    onnx::WriteTensor(file.tensors[0], message);
    return Serialize(message);
  }
  if (file.kind == Kind::kSequence) {
    proto::SequenceProto message;
    message.set_name(file.name);
    WriteSequence(file, message);
    return Serialize(message);
  }
  proto::OptionalProto message;
  message.set_name(file.name);
  message.set_elem_type(file.kind == Kind::kOptionalTensor ? proto::OptionalProto::TENSOR
                                                           : proto::OptionalProto::SEQUENCE);
  if (holds_tensor) {
    onnx::WriteTensor(file.tensors[0], *message.mutable_tensor_value());
  } else if (file.present) {
    WriteSequence(file, *message.mutable_sequence_value());
  }
  return Serialize(message);
}

}  // namespace upflow
