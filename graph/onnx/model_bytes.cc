#include "graph/onnx/model_bytes.h"

#include <algorithm>
#include <climits>
#include <optional>
#include <string>

namespace upflow::onnx {
namespace {

constexpr size_t kSmallestBypassed = 4096;
constexpr int kDeepestMessage = 100;  // Protobuf's own limit.

enum WireType : uint8_t { kVarint = 0, kFixed64 = 1, kLengthDelimited = 2, kFixed32 = 5 };

// The messages on the way from a model to its weights.
enum class Message : uint8_t { kModel, kGraph, kNode, kAttribute, kTensor };

std::optional<Message> ChildOf(Message parent, uint64_t field) {
  struct Edge {
    Message parent;
    uint64_t field;
    Message child;
  };
  static constexpr Edge kEdges[] = {
      {Message::kModel, proto::ModelProto::kGraphFieldNumber, Message::kGraph},
      {Message::kGraph, proto::GraphProto::kNodeFieldNumber, Message::kNode},
      {Message::kGraph, proto::GraphProto::kInitializerFieldNumber, Message::kTensor},
      {Message::kNode, proto::NodeProto::kAttributeFieldNumber, Message::kAttribute},
      {Message::kAttribute, proto::AttributeProto::kTFieldNumber, Message::kTensor},
      {Message::kAttribute, proto::AttributeProto::kGFieldNumber, Message::kGraph},
  };
  for (const Edge& edge : kEdges) {
    if (edge.parent == parent && edge.field == field) return edge.child;
  }
  return std::nullopt;
}

std::optional<uint64_t> TakeVarint(std::string_view& bytes) {
  uint64_t value = 0;
  for (int shift = 0; shift < 64 && !bytes.empty(); shift += 7) {
    const auto byte = static_cast<uint8_t>(bytes.front());
    bytes.remove_prefix(1);
    value |= uint64_t{byte & 0x7FU} << shift;
    if (byte < 0x80) return value;
  }
  return std::nullopt;
}

void AppendVarint(uint64_t value, std::string& out) {
  for (; value >= 0x80; value >>= 7) out += static_cast<char>(value | 0x80);
  out += static_cast<char>(value);
}

// Consumes what precedes a field's payload, after its tag, and gives the payload's size.
std::optional<uint64_t> TakePayloadSize(uint64_t wire_type, std::string_view& bytes) {
  switch (wire_type) {
    case kVarint:
      return TakeVarint(bytes) ? std::optional<uint64_t>(0) : std::nullopt;
    case kFixed64:
      return 8;
    case kLengthDelimited:
      return TakeVarint(bytes);
    case kFixed32:
      return 4;
    default:
      return std::nullopt;
  }
}

// Fields of a TensorProto that stand for `raw_data`.
std::string ReferenceTo(std::string_view raw_data, std::string_view file) {
  proto::TensorProto reference;
  const auto add = [&](std::string_view key, size_t number) {
    proto::StringStringEntryProto* entry = reference.add_external_data();
    entry->set_key(std::string(key));
    entry->set_value(std::to_string(number));
  };
  add(kEmbeddedOffset, raw_data.data() - file.data());
  add(kEmbeddedLength, raw_data.size());
  return reference.SerializeAsString();
}

Status CopyWithoutWeights(Message message, std::string_view rest, std::string_view file, int depth, std::string& out) {
  if (depth > kDeepestMessage) return Unsupported("its messages nest more than {} deep", kDeepestMessage);
  while (!rest.empty()) {
    const char* const start = rest.data();
    const uint64_t tag = TakeVarint(rest).value_or(0);
    const uint64_t field = tag >> 3;
    const std::optional<uint64_t> size = field == 0 ? std::nullopt : TakePayloadSize(tag & 7, rest);
    if (!size) return InvalidModel("not an ONNX model, or a damaged one: byte {} starts no field", start - file.data());
    if (*size > rest.size()) {
      return InvalidModel("the file is cut short or damaged: the field at byte {} needs {} bytes, but {} are left",
                          start - file.data(), *size, rest.size());
    }
    const std::string_view payload = rest.substr(0, *size);
    rest.remove_prefix(*size);

    const bool large = payload.size() >= kSmallestBypassed;
    if (large && message == Message::kTensor && field == proto::TensorProto::kRawDataFieldNumber) {
      out += ReferenceTo(payload, file);
    } else if (const std::optional<Message> child = ChildOf(message, field); large && child) {
      std::string inner;
      UF_RETURN_IF_ERROR(CopyWithoutWeights(*child, payload, file, depth + 1, inner));
      AppendVarint(tag, out);
      AppendVarint(inner.size(), out);
      out += inner;
    } else {
      out.append(start, rest.data() - start);
    }
  }
  return Ok();
}

// What people pass by mistake.
std::optional<std::string_view> OtherFormat(std::string_view file) {
  struct Signature {
    size_t offset;
    std::string_view magic;
    std::string_view meaning;
  };
  static constexpr Signature kSignatures[] = {
      {0, "version https://git-lfs", "a Git LFS pointer; fetch the real file with `git lfs pull`"},
      {0, "<", "an HTML or XML page; download the file itself, not the page about it"},
      {0, "{", "JSON text; pass the .onnx file"},
      {0, "PK\x03\x04", "a zip archive, such as a PyTorch checkpoint; export it to ONNX"},
      {0, "\x80\x02", "a Python pickle, such as a PyTorch checkpoint; export it to ONNX"},
      {0, "\x80\x03", "a Python pickle; export it to ONNX"},
      {0, "\x80\x05", "a Python pickle; export it to ONNX"},
      {0, "\x80\x04", "a Python pickle; export it to ONNX"},
      {0, "\x1F\x8B", "gzip data; unpack it first"},
      {0, "\x89HDF", "an HDF5 file, such as a Keras model; export it to ONNX"},
      {0, "\x93NUMPY", "a NumPy array; pass it as an input"},
      {0, "GGUF", "a GGUF file; export the original model to ONNX"},
      {4, "ORTM", "in ONNX Runtime's own format; pass the .onnx file that it was made from"},
      {4, "TFL3", "a TensorFlow Lite model; convert it to ONNX"},
      {8, "{\"", "a safetensors file, which holds only weights; export the model to ONNX"},
  };
  constexpr std::string_view kByteOrderMark = "\xEF\xBB\xBF";
  const std::string_view head = file.substr(file.starts_with(kByteOrderMark) ? kByteOrderMark.size() : 0, 256);
  if (head.find("ir_version:") != std::string_view::npos) return "ONNX as text; save it in the binary format";
  const std::string_view text = head.substr(std::min(head.find_first_not_of(" \t\r\n"), head.size()));
  for (const Signature& signature : kSignatures) {
    const std::string_view found = signature.offset == 0 ? text : head.substr(std::min(signature.offset, head.size()));
    if (found.starts_with(signature.magic)) return signature.meaning;
  }
  return std::nullopt;
}

Status Parse(std::string_view file, proto::ModelProto& model) {
  std::string skeleton;
  UF_RETURN_IF_ERROR(CopyWithoutWeights(Message::kModel, file, file, 0, skeleton));
  if (skeleton.size() > INT_MAX) return Unsupported("over 2 GB are not raw data; save the model with external data");
  if (!model.ParseFromString(skeleton)) {
    return InvalidModel("not an ONNX model, or one that is damaged or whose messages nest more than {} deep",
                        kDeepestMessage);
  }
  if (!model.has_graph()) return InvalidModel("not an ONNX model, or one that is cut short: it holds no graph");
  return Ok();
}

}  // namespace

Status ParseModel(std::span<const std::byte> bytes, proto::ModelProto& model) {
  if (bytes.empty()) return InvalidModel("the file is empty; download or export the model again");
  const std::string_view file(reinterpret_cast<const char*>(bytes.data()), bytes.size());
  Status status = Parse(file, model);
  if (status.ok()) return status;
  const std::optional<std::string_view> other = OtherFormat(file);
  return other ? InvalidModel("not an ONNX model: it is {}", *other) : status;
}

}  // namespace upflow::onnx
