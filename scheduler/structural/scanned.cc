#include "scheduler/structural/scanned.h"

#include <algorithm>
#include <cstring>

#include "graph/ops/axes.h"
#include "scheduler/device/device.h"
#include "scheduler/device/transfer.h"
#include "scheduler/memory/strings.h"
#include "scheduler/structural/pieces.h"

namespace upflow::structural {
namespace {

// A device takes only aligned addresses.
size_t PitchOf(const Device* device, DType dtype, size_t size) {
  const size_t unit = device != nullptr ? std::max(device->info().alignment, SizeOf(dtype)) : 1;
  return (size + unit - 1) / unit * unit;
}

Buffer BytesAt(const std::shared_ptr<Storage>& storage, size_t offset, size_t size) {
  auto part = std::make_shared<Storage>(static_cast<std::byte*>(storage->data()) + offset, size, storage,
                                        storage->device()->memory());
  return {.dtype = DType::kUint8, .dims = {static_cast<int64_t>(size)}, .storage = std::move(part)};
}

Extents Without(Extents extents, size_t axis) {
  extents.erase(extents.begin() + axis);
  return extents;
}

}  // namespace

Result<ScanInput> ScanInput::Of(const Buffer& whole, size_t axis, const Memory& host, const DeviceGather& gather,
                                RunControl& control) {
  ScanInput input;
  input.whole_ = whole;
  input.axis_ = axis;
  input.host_ = host;
  if (whole.device() == nullptr || CountOf(whole.dims) == 0) return input;
  const Extents slice = Without(whole.dims, axis);
  const size_t size = CountOf(slice) * SizeOf(whole.dtype);
  input.pitch_ = PitchOf(whole.device(), whole.dtype, size);
  if (input.pitch_ == size && CountOf(ExtentsView(whole.dims).first(axis)) == 1) return input;

  const Extents strides = RowMajorStrides(whole.dims);
  Extents columns = OffsetsOf(slice, Without(strides, axis), 0);
  columns.resize(input.pitch_ / SizeOf(whole.dtype));
  const Extents rows = OffsetsOf({&whole.dims[axis], 1}, {&strides[axis], 1}, 0);
  UF_ASSIGN_OR_RETURN(const Buffer padded, gather.Pick(whole, rows, columns, control));
  input.whole_.storage = padded.storage;
  return input;
}

Result<Buffer> ScanInput::At(int64_t index) const {
  if (whole_.device() == nullptr) return SliceAt(whole_, axis_, index, host_);
  Buffer slice{.dtype = whole_.dtype, .dims = Without(whole_.dims, axis_)};
  slice.storage = BytesAt(whole_.storage, index * pitch_, CountOf(slice.dims) * SizeOf(slice.dtype)).storage;
  return slice;
}

Status ScanOutput::Add(const Buffer& slice) {
  const size_t size = CountOf(slice.dims) * SizeOf(slice.dtype);
  if (count_ == 0) {
    if (slice.device() != nullptr) memory_ = slice.device()->memory();
    dtype_ = slice.dtype;
    dims_ = slice.dims;
    pitch_ = PitchOf(slice.device(), dtype_, size);
  }
  if (slice.dims != dims_) {
    return InvalidArgument("shapes {} and {} cannot be joined along a new axis", FormatExtents(dims_),
                           FormatExtents(slice.dims));
  }
  const size_t used = count_ * pitch_;
  if (bytes_ == nullptr || used + pitch_ > bytes_->size()) {
    UF_ASSIGN_OR_RETURN(std::shared_ptr<Storage> larger, Storage::Allocate(memory_, used + std::max(pitch_, used / 2)));
    UF_RETURN_IF_ERROR(CopyTo(larger, 0, bytes_, used));
    bytes_ = std::move(larger);
  }
  std::shared_ptr<Storage> source = slice.storage;
  if (slice.device() != memory_.device) {
    UF_ASSIGN_OR_RETURN(const Buffer moved, Duplicate(slice, memory_));
    source = moved.storage;
  } else if (dtype_ == DType::kString && size > 0) {
    UF_ASSIGN_OR_RETURN(const Buffer strings, CopyStrings(slice.AsTensor(), memory_));
    source = characters_.emplace_back(strings.storage);
  }
  UF_RETURN_IF_ERROR(CopyTo(bytes_, used, source, size));
  ++count_;
  return Ok();
}

Status ScanOutput::CopyTo(const std::shared_ptr<Storage>& storage, size_t offset,
                          const std::shared_ptr<Storage>& source, size_t size) const {
  if (size == 0) return Ok();
  if (memory_.device != nullptr) return CopyInto(BytesAt(source, 0, size), BytesAt(storage, offset, size));
  std::memcpy(static_cast<std::byte*>(storage->data()) + offset, source->data(), size);
  return Ok();
}

Result<Buffer> ScanOutput::Stack(int64_t axis, bool backwards, RunControl& control) const {
  UF_ASSIGN_OR_RETURN(const size_t at, ops::ResolveAxis(axis, dims_.size() + 1));
  Extents dims = dims_;
  dims.insert(dims.begin() + at, count_);
  if (CountOf(dims) == 0) return Buffer::Allocate(memory_, dtype_, std::move(dims));
  if (memory_.device == nullptr) return StackOnHost(std::move(dims), at, backwards);

  const auto pitch = static_cast<int64_t>(pitch_ / SizeOf(dtype_));
  Extents strides = RowMajorStrides(dims_);
  strides.insert(strides.begin() + at, backwards ? -pitch : pitch);
  UF_ASSIGN_OR_RETURN(const Buffer view,
                      Buffer{.dtype = dtype_, .storage = bytes_}.View(std::move(dims), std::move(strides),
                                                                      backwards ? (count_ - 1) * pitch : 0));
  return view.is_dense() ? Duplicate(view, memory_) : gather_->MakeDense(view, control);
}

Result<Buffer> ScanOutput::StackOnHost(Extents dims, size_t axis, bool backwards) const {
  const ops::AxisSplit split = ops::SplitAt(dims, axis);
  UF_ASSIGN_OR_RETURN(Buffer whole, Buffer::Allocate(memory_, dtype_, std::move(dims)));
  const size_t run = split.inner * SizeOf(dtype_);
  const auto* slices = static_cast<const std::byte*>(bytes_->data());
  auto* next = static_cast<std::byte*>(whole.data());
  for (int64_t outer = 0; outer < split.outer; ++outer) {
    for (int64_t index = 0; index < count_; ++index) {
      const int64_t slice = backwards ? count_ - 1 - index : index;
      next = std::copy_n(slices + (slice * split.outer + outer) * run, run, next);
    }
  }
  if (dtype_ != DType::kString) return whole;
  return CopyStrings(whole.AsTensor(), memory_);
}

}  // namespace upflow::structural
