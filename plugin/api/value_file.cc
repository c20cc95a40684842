#include "graph/onnx/value_file.h"

#include "plugin/api/handles.h"
#include "scheduler/device/transfer.h"

using namespace upflow;
using namespace upflow::api;

namespace {

Result<Kind> KindOf(int32_t number) {
  if (number < UF_KIND_TENSOR || number > UF_KIND_OPTIONAL_SEQUENCE) return InvalidArgument("{} is no UF_KIND", number);
  return static_cast<Kind>(number);
}

bool HoldsSequence(Kind kind) { return kind == Kind::kSequence || kind == Kind::kOptionalSequence; }

Buffer BufferOf(const ValueFile& file) {
  if (!file.present) return {};
  if (!HoldsSequence(file.kind)) return Buffer::Of(file.tensors.at(0));
  std::vector<Buffer> items;
  items.reserve(file.tensors.size());
  for (const Tensor& tensor : file.tensors) items.push_back(Buffer::Of(tensor));
  const DType dtype = items.empty() ? DType::kUndefined : items[0].dtype;
  return Buffer::Sequence(dtype, items);
}

}  // namespace

uf_error* uf_tensor_parse_onnx(int32_t kind, const void* data, size_t size, uf_bytes** out_name,
                               uf_tensor** out_tensor) {
  if (out_name != nullptr) *out_name = nullptr;
  return Create(out_tensor, [&]() -> Result<uf_tensor*> {
    UF_ASSIGN_OR_RETURN(const Kind expected, KindOf(kind));
    UF_ASSIGN_OR_RETURN(const auto bytes, ArrayOf("data", static_cast<const std::byte*>(data), size));
    UF_ASSIGN_OR_RETURN(const ValueFile file, ParseValueFile(expected, bytes));
    auto name = std::make_unique<uf_bytes>(uf_bytes{file.name});
    uf_tensor* tensor = NewTensor(BufferOf(file), nullptr);
    if (out_name != nullptr) *out_name = name.release();
    return tensor;
  });
}

uf_error* uf_tensor_serialize_onnx(int32_t kind, const char* name, uf_tensor* tensor, uf_bytes** out_bytes) {
  return Create(out_bytes, [&]() -> Result<uf_bytes*> {
    ValueFile file{.name = TextOf(name), .present = tensor != nullptr};
    UF_ASSIGN_OR_RETURN(file.kind, KindOf(kind));
    if (file.present || file.kind == Kind::kTensor || file.kind == Kind::kSequence) {
      UF_ASSIGN_OR_RETURN(const Buffer* buffer, Await(tensor));
      if (buffer->is_sequence() != HoldsSequence(file.kind)) return InvalidArgument("the value is not of that kind");
      for (const Buffer& item : buffer->is_sequence() ? buffer->items->ToVector() : std::vector{*buffer}) {
        UF_ASSIGN_OR_RETURN(file.tensors.emplace_back(), OnHost(item));
      }
    }
    UF_ASSIGN_OR_RETURN(std::string bytes, SerializeValueFile(file));
    return new uf_bytes{std::move(bytes)};
  });
}
