#include "scheduler/device/transfer.h"

#include <cmath>
#include <cstring>

#include "scheduler/device/device.h"

namespace upflow {
namespace {

Status CopyBytes(Device* device, int32_t direction, void* destination, const void* source, size_t size) {
  if (size == 0) return Ok();
  if (device == nullptr) {
    std::memmove(destination, source, size);
    return Ok();
  }
  UF_ASSIGN_OR_RETURN(Stream stream, device->LeaseStream());
  const Status queued = stream.Copy(direction, destination, source, size);
  const Status finished = stream.Synchronize();
  return queued.ok() ? finished : queued;
}

bool IsNumber(DType dtype) { return IsFloat(dtype) || IsInteger(dtype) || dtype == DType::kBool; }

// Returns whether the value survived, as it must in an integer.
bool ConvertElement(const Tensor& source, const Tensor& destination, int64_t index) {
  const DType to = destination.dtype();
  if (IsFloat(source.dtype()) || (IsFloat(to) && source.dtype() == DType::kUint64)) {
    StoreDouble(to, destination.mutable_data(), index, source.DoubleAt(index), /*saturate=*/false);
  } else {
    StoreInt(to, destination.mutable_data(), index, source.IntAt(index));
  }
  if (IsFloat(to)) return true;
  const double value = source.DoubleAt(index);
  if (destination.DoubleAt(index) != value) return false;
  // The largest 64-bit integers, as doubles, equal the first number beyond them.
  if (IsFloat(source.dtype())) return value < (to == DType::kUint64 ? 0x1p64 : 0x1p63);
  return destination.IntAt(index) == source.IntAt(index);
}

// Calls visit(byte in row-major order, byte in the storage) for each element of a view.
template <class Visit>
void ForEachViewed(const Buffer& view, const Visit& visit) {
  const auto size = static_cast<int64_t>(SizeOf(view.dtype));
  Extents position(view.dims.size());
  int64_t stored = view.offset;
  for (int64_t index = 0, count = CountOf(view.dims); index < count; ++index) {
    visit(index * size, stored * size);
    for (size_t axis = position.size(); axis-- > 0; position[axis] = 0) {
      if (++position[axis] < view.dims[axis]) {
        stored += (*view.strides)[axis];
        break;
      }
      stored -= (view.dims[axis] - 1) * (*view.strides)[axis];
    }
  }
}

// The bytes of a storage where the host can touch them: itself, or a copy.
Result<Tensor> HostImage(const Storage& storage, bool with_contents) {
  Extents size{static_cast<int64_t>(storage.size())};
  if (storage.device() == nullptr) return Tensor(DType::kUint8, std::move(size), storage.data());
  UF_ASSIGN_OR_RETURN(Tensor image, Tensor::Allocate(DType::kUint8, std::move(size)));
  if (with_contents) UF_RETURN_IF_ERROR(DownloadStorage(storage, image.mutable_data()));
  return image;
}

// Strings point at characters, which must live as long as the storage that they are written to.
Result<Tensor> AdoptStrings(const Tensor& strings, const Buffer& destination) {
  if (destination.device() != nullptr) return Unsupported("strings cannot lie on {}", destination.device()->name());
  UF_ASSIGN_OR_RETURN(Tensor owned, strings.Clone());
  const void* key = destination.strides ? owned.data() : static_cast<const void*>(destination.storage.get());
  destination.storage->Attach(key, std::const_pointer_cast<void>(owned.owner()));
  return owned;
}

}  // namespace

Result<Tensor> Converted(const Tensor& source, DType dtype) {
  if (source.dtype() == dtype) return source;
  if (!IsNumber(source.dtype()) || !IsNumber(dtype)) {
    return InvalidArgument("{} cannot be converted to {}", source.dtype(), dtype);
  }
  UF_ASSIGN_OR_RETURN(Tensor converted, Tensor::Allocate(dtype, source.dims()));
  for (int64_t index = 0, count = source.count(); index < count; ++index) {
    if (!ConvertElement(source, converted, index)) {
      return OutOfRange("element {} is {}, which {} cannot hold", index, source.DoubleAt(index), dtype);
    }
  }
  return converted;
}

Status DownloadStorage(const Storage& source, void* destination) {
  return CopyBytes(source.device(), UFB_COPY_TO_HOST, destination, source.data(), source.size());
}

Status Upload(const Tensor& source, const Buffer& destination) {
  UF_ASSIGN_OR_RETURN(Tensor plain, Converted(source, destination.dtype));
  if (plain.dtype() == DType::kString) {
    UF_ASSIGN_OR_RETURN(plain, AdoptStrings(plain, destination));
  }
  const Storage& storage = *destination.storage;
  if (destination.is_dense()) {
    return CopyBytes(storage.device(), UFB_COPY_TO_DEVICE, storage.data(), plain.data(), plain.byte_size());
  }
  UF_ASSIGN_OR_RETURN(const Tensor image, HostImage(storage, /*with_contents=*/destination.strides.has_value()));
  if (destination.strides) {
    ForEachViewed(destination, [&](int64_t from, int64_t to) {
      std::memmove(image.mutable_data() + to, plain.data() + from, SizeOf(plain.dtype()));
    });
  } else {
    ToLayout(destination.layout, plain.dtype(), plain.dims(), plain.data(), image.mutable_data());
  }
  if (storage.device() == nullptr) return Ok();
  return CopyBytes(storage.device(), UFB_COPY_TO_DEVICE, storage.data(), image.data(), storage.size());
}

Status Download(const Buffer& source, const Tensor& destination) {
  if (source.dtype != destination.dtype()) {
    UF_ASSIGN_OR_RETURN(const Tensor plain, OnHost(source));
    UF_ASSIGN_OR_RETURN(const Tensor converted, Converted(plain, destination.dtype()));
    return Download(Buffer::Of(converted), destination);
  }
  if (source.is_dense()) {
    return CopyBytes(source.device(), UFB_COPY_TO_HOST, destination.mutable_data(), source.data(),
                     destination.byte_size());
  }
  UF_ASSIGN_OR_RETURN(const Tensor image, HostImage(*source.storage, /*with_contents=*/true));
  if (source.strides) {
    ForEachViewed(source, [&](int64_t to, int64_t from) {
      std::memmove(destination.mutable_data() + to, image.data() + from, SizeOf(source.dtype));
    });
  } else {
    FromLayout(source.layout, source.dtype, source.dims, image.data(), destination.mutable_data());
  }
  return Ok();
}

Result<Tensor> OnHost(const Buffer& source) {
  if (source.device() == nullptr && source.is_dense()) return source.AsTensor();
  UF_ASSIGN_OR_RETURN(Tensor plain, Tensor::Allocate(source.dtype, source.dims));
  UF_RETURN_IF_ERROR(Download(source, plain));
  return source.dtype == DType::kString ? plain.Clone() : plain;
}

Result<Buffer> Duplicate(const Buffer& source, const Memory& memory) {
  if (source.is_sequence()) {
    std::vector<Buffer> items = source.items->ToVector();
    for (Buffer& item : items) {
      UF_ASSIGN_OR_RETURN(item, Duplicate(item, memory));
    }
    return Buffer::Sequence(source.dtype, items);
  }
  UF_ASSIGN_OR_RETURN(Buffer copy, Buffer::Allocate(memory, source.dtype, source.dims));
  UF_RETURN_IF_ERROR(CopyInto(source, copy));
  return copy;
}

Status CopyInto(const Buffer& source, const Buffer& destination) {
  if (source.device() != nullptr && source.device() == destination.device() && source.is_dense() &&
      destination.is_dense()) {
    const size_t size = CountOf(source.dims) * SizeOf(source.dtype);
    return CopyBytes(source.device(), UFB_COPY_ON_DEVICE, destination.data(), source.data(), size);
  }
  UF_ASSIGN_OR_RETURN(const Tensor plain, OnHost(source));
  return Upload(plain, destination);
}

}  // namespace upflow
