#include <dlpack/dlpack.h>

#include <algorithm>
#include <charconv>

#include "plugin/api/handles.h"

using namespace upflow;
using namespace upflow::api;

namespace {

// Types narrower than a byte are missing: DLPack packs them, and we do not.
constexpr std::pair<DType, DLDataTypeCode> kCodes[] = {
    {DType::kFloat16, kDLFloat},
    {DType::kFloat32, kDLFloat},
    {DType::kFloat64, kDLFloat},
    {DType::kInt8, kDLInt},
    {DType::kInt16, kDLInt},
    {DType::kInt32, kDLInt},
    {DType::kInt64, kDLInt},
    {DType::kUint8, kDLUInt},
    {DType::kUint16, kDLUInt},
    {DType::kUint32, kDLUInt},
    {DType::kUint64, kDLUInt},
    {DType::kBool, kDLBool},
    {DType::kBfloat16, kDLBfloat},
    {DType::kComplex64, kDLComplex},
    {DType::kComplex128, kDLComplex},
    {DType::kFloat8E4M3Fn, kDLFloat8_e4m3fn},
    {DType::kFloat8E4M3Fnuz, kDLFloat8_e4m3fnuz},
    {DType::kFloat8E5M2, kDLFloat8_e5m2},
    {DType::kFloat8E5M2Fnuz, kDLFloat8_e5m2fnuz},
    {DType::kFloat8E8M0, kDLFloat8_e8m0fnu},
};

Result<DType> Decode(DLDataType type) {
  for (const auto& [dtype, code] : kCodes) {
    if (type.code == code && type.bits == BitsOf(dtype) && type.lanes == 1) return dtype;
  }
  return Unsupported("DLPack's type code {} with {} bits and {} lanes has no counterpart", type.code, type.bits,
                     type.lanes);
}

Result<DLDataType> Encode(DType wanted) {
  for (const auto& [dtype, code] : kCodes) {
    if (dtype == wanted) return DLDataType{static_cast<uint8_t>(code), static_cast<uint8_t>(BitsOf(dtype)), 1};
  }
  return Unsupported("{} cannot be shared through DLPack", wanted);
}

struct Imported {
  DLManagedTensorVersioned* managed = nullptr;  // Set once the import cannot fail.
  ~Imported() {
    if (managed != nullptr && managed->deleter != nullptr) managed->deleter(managed);
  }
};

struct Exported {
  DLManagedTensorVersioned managed;
  Buffer buffer;
  std::shared_ptr<Runtime> runtime;  // May be null.
};

void DeleteExported(DLManagedTensorVersioned* managed) {
  auto* exported = static_cast<Exported*>(managed->manager_ctx);
  Release(exported, exported->runtime.get());
}

// The number in a name such as "ascend:1". A device without one is the first of its kind.
int32_t IndexOf(const Device& device) {
  const std::string_view selector = std::string_view(device.name()).substr(device.name().find(':') + 1);
  int32_t index = 0;
  return std::from_chars(selector.begin(), selector.end(), index).ptr == selector.end() ? index : 0;
}

Status CheckLiesOn(const DLManagedTensorVersioned& managed, const uf_device* claimed) {
  const auto [type, index] = managed.dl_tensor.device;
  if (type != kDLExtDev) {
    return Unsupported("the tensor lies on DLPack's device type {}, which Upflow cannot read; move it to the CPU",
                       static_cast<int>(type));
  }
  if (claimed == nullptr || claimed->device->is_host()) {
    return InvalidArgument("the tensor is not in host memory; pass the device that it lies on");
  }
  const Device& device = *claimed->device;
  // DLPack does not tell one kind of card from another, but our own exports do. One card may go by several names.
  if (managed.deleter == DeleteExported) {
    const Device* owner = static_cast<const Exported*>(managed.manager_ctx)->buffer.device();
    if (owner != nullptr && TextOf(owner->info().description) != TextOf(device.info().description)) {
      return InvalidArgument("the tensor lies on {}, not on {}; copy it there", owner->name(), device.name());
    }
  }
  if (index == IndexOf(device)) return Ok();
  return InvalidArgument("the tensor lies on card {}, not on {}; copy it there", index, device.name());
}

Result<Buffer> Wrap(const DLTensor& tensor, Memory memory, std::shared_ptr<const void> owner) {
  UF_ASSIGN_OR_RETURN(const DType dtype, Decode(tensor.dtype));
  if (tensor.ndim < 0) return InvalidArgument("the rank is {}", tensor.ndim);
  UF_ASSIGN_OR_RETURN(const auto dims, ArrayOf("shape", tensor.shape, tensor.ndim));
  UF_ASSIGN_OR_RETURN(const size_t size, ByteSize(dtype, dims));
  if (size > 0) UF_REQUIRE(tensor.data);
  Extents strides = RowMajorStrides(dims);
  for (size_t axis = 0; tensor.strides != nullptr && axis < dims.size(); ++axis) {
    if (dims[axis] > 1) strides[axis] = tensor.strides[axis];
  }
  UF_ASSIGN_OR_RETURN(const auto reach, size > 0 ? ReachOf(dims, strides) : std::pair<int64_t, int64_t>(0, -1));
  const auto element = static_cast<int64_t>(SizeOf(dtype));
  std::byte* lowest = static_cast<std::byte*>(tensor.data) + tensor.byte_offset + reach.first * element;
  if (memory.device != nullptr && reinterpret_cast<uintptr_t>(lowest) % memory.device->info().alignment != 0) {
    return InvalidArgument("memory on {} must be aligned to {} bytes", memory.device->name(),
                           memory.device->info().alignment);
  }
  const Buffer whole{.dtype = dtype,
                     .storage = std::make_shared<Storage>(lowest, (reach.second - reach.first + 1) * element,
                                                          std::move(owner), std::move(memory))};
  return whole.View({dims.begin(), dims.end()}, std::move(strides), -reach.first);
}

}  // namespace

uf_error* uf_tensor_from_dlpack(uf_device* device, DLManagedTensorVersioned* managed, uf_tensor** out_tensor) {
  return Create(out_tensor, [&]() -> Result<uf_tensor*> {
    UF_REQUIRE(managed);
    if (managed->version.major != DLPACK_MAJOR_VERSION) {
      return Unsupported("the tensor is of DLPack {}, but this runtime speaks {}", managed->version.major,
                         DLPACK_MAJOR_VERSION);
    }
    const bool is_on_host = managed->dl_tensor.device.device_type == kDLCPU;
    if (!is_on_host) UF_RETURN_IF_ERROR(CheckLiesOn(*managed, device));
    const auto imported = std::make_shared<Imported>();
    UF_ASSIGN_OR_RETURN(Buffer buffer,
                        Wrap(managed->dl_tensor, is_on_host ? Memory() : device->device->memory(), imported));
    uf_tensor* tensor =
        NewTensor(std::move(buffer), is_on_host ? nullptr : device->device->runtime().shared_from_this());
    imported->managed = managed;
    return tensor;
  });
}

uf_error* uf_tensor_to_dlpack(uf_tensor* tensor, DLManagedTensorVersioned** out_managed) {
  return Create(out_managed, [&]() -> Result<DLManagedTensorVersioned*> {
    UF_ASSIGN_OR_RETURN(const Buffer* source, Await(tensor));
    if (source->is_sequence() || source->layout != Layout::kRowMajor)
      return Unsupported("DLPack takes only row-major tensors and views");
    UF_ASSIGN_OR_RETURN(const DLDataType type, Encode(source->dtype));
    auto exported = std::make_unique<Exported>();
    exported->runtime = tensor->runtime;
    Buffer& buffer = exported->buffer = *source;
    if (!buffer.strides) buffer.strides = RowMajorStrides(buffer.dims);
    const DLDevice place =
        buffer.device() != nullptr ? DLDevice{kDLExtDev, IndexOf(*buffer.device())} : DLDevice{kDLCPU, 0};
    exported->managed = {.version = {DLPACK_MAJOR_VERSION, DLPACK_MINOR_VERSION},
                         .manager_ctx = exported.get(),
                         .deleter = DeleteExported,
                         .dl_tensor = {.data = buffer.data(),
                                       .device = place,
                                       .ndim = static_cast<int32_t>(buffer.dims.size()),
                                       .dtype = type,
                                       .shape = buffer.dims.data(),
                                       .strides = buffer.strides->data()}};
    return &exported.release()->managed;
  });
}
