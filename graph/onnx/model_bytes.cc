#include "graph/onnx/model_bytes.h"

#include <algorithm>
#include <climits>
#include <optional>
#include <string>

#include "graph/base/machine_memory.h"
#include "graph/onnx/ort_format.h"

namespace upflow::onnx {
namespace {

constexpr size_t kLongestFieldHeader = 20;  // Two varints.
constexpr int kDeepestMessage = 100;        // Protobuf's own limit.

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
std::string ReferenceTo(uint64_t offset, uint64_t size) {
  proto::TensorProto reference;
  ReferToEmbedded(offset, size, reference);
  return reference.SerializeAsString();
}

Status TooLarge() { return Unsupported("over 2 GB are not raw data; save the model with external data"); }

// Of the message that lies between two offsets. The file is read, not mapped, as it may be cut short meanwhile.
Status CopyWithoutWeights(Message message, InputFile& file, uint64_t next, uint64_t end, int depth, std::string& out) {
  if (depth > kDeepestMessage) return Unsupported("its messages nest more than {} deep", kDeepestMessage);
  while (next < end) {
    char buffer[kLongestFieldHeader];
    const std::span header(buffer, std::min<uint64_t>(sizeof buffer, end - next));
    UF_RETURN_IF_ERROR(file.Read(next, std::as_writable_bytes(header)));
    std::string_view unread(header.data(), header.size());
    const uint64_t tag = TakeVarint(unread).value_or(0);
    const uint64_t field = tag >> 3;
    const std::optional<uint64_t> size = field == 0 ? std::nullopt : TakePayloadSize(tag & 7, unread);
    if (!size) return InvalidModel("not an ONNX model, or a damaged one: byte {} starts no field", next);
    const size_t header_size = header.size() - unread.size();
    const uint64_t payload = next + header_size;
    if (*size > end - payload) {
      return InvalidModel("the file is cut short or damaged: the field at byte {} needs {} bytes, but {} are left",
                          next, *size, end - payload);
    }
    next = payload + *size;

    const bool large = *size >= kSmallestEmbedded;
    if (large && message == Message::kTensor && field == proto::TensorProto::kRawDataFieldNumber) {
      out += ReferenceTo(payload, *size);
    } else if (const std::optional<Message> child = large ? ChildOf(message, field) : std::nullopt) {
      std::string inner;
      UF_RETURN_IF_ERROR(CopyWithoutWeights(*child, file, payload, next, depth + 1, inner));
      AppendVarint(tag, out);
      AppendVarint(inner.size(), out);
      out += inner;
    } else {
      if (out.size() + *size > INT_MAX) return TooLarge();
      if (large) UF_RETURN_IF_ERROR(CheckRoomOnMachine(*size));
      out.append(buffer, header_size);
      out.resize(out.size() + *size);
      UF_RETURN_IF_ERROR(file.Read(payload, std::as_writable_bytes(std::span(out).last(*size))));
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
      {4, "TORT", "a LoRA adapter, which holds only weights; pass the model that it is for"},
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

Status Parse(InputFile& file, proto::ModelProto& model) {
  std::string skeleton;
  UF_RETURN_IF_ERROR(CopyWithoutWeights(Message::kModel, file, 0, file.size(), 0, skeleton));
  if (skeleton.size() > INT_MAX) return TooLarge();
  if (!model.ParseFromString(skeleton)) {
    return InvalidModel("not an ONNX model, or one that is damaged or whose messages nest more than {} deep",
                        kDeepestMessage);
  }
  if (!model.has_graph()) return InvalidModel("not an ONNX model, or one that is cut short: it holds no graph");
  return Ok();
}

}  // namespace

void ReferToEmbedded(uint64_t offset, uint64_t size, proto::TensorProto& tensor) {
  const auto add = [&](std::string_view key, size_t number) {
    proto::StringStringEntryProto* entry = tensor.add_external_data();
    entry->set_key(std::string(key));
    entry->set_value(std::to_string(number));
  };
  add(kEmbeddedOffset, offset);
  add(kEmbeddedLength, size);
}

Status ParseModel(InputFile& file, proto::ModelProto& model) {
  if (file.size() == 0) return InvalidModel("the file is empty; download or export the model again");
  Status status = Parse(file, model);
  if (status.ok()) return status;
  UF_RETURN_IF_ERROR(file.CheckUnchanged());
  std::string head(std::min<uint64_t>(file.size(), 512), '\0');
  UF_RETURN_IF_ERROR(file.Read(0, std::as_writable_bytes(std::span(head))));
  if (LooksLikeOrtFormat(head)) return ParseOrtFormat(file, model);
  const std::optional<std::string_view> other = OtherFormat(head);
  return other ? InvalidModel("not an ONNX model: it is {}", *other) : status;
}

}  // namespace upflow::onnx
