#include "scheduler/memory/buffer.h"

#include <algorithm>

namespace upflow {

Storage::~Storage() {
  if (recycled_capacity_ != 0) memory_.allocator->Free({.data = data_, .capacity = recycled_capacity_}, stream_);
}

Result<std::shared_ptr<Storage>> Storage::Allocate(const Memory& memory, size_t size, const ufb_stream* stream,
                                                   Allocator::Fit fit) {
  auto storage = std::make_shared<Storage>(nullptr, size, nullptr, memory);
  UF_ASSIGN_OR_RETURN(const Allocator::Block block, memory.allocator->Allocate(size, stream, fit));
  storage->data_ = block.data;
  storage->recycled_capacity_ = block.capacity;
  return storage;
}

Result<std::shared_ptr<Storage>> Storage::AllocateLasting(const Memory& memory, size_t size) {
  UF_ASSIGN_OR_RETURN(const Allocator::Block block, memory.allocator->AllocateExactly(size));
  const std::shared_ptr<void> owner(block.data, [block, memory](void*) { memory.allocator->Discard(block); });
  return std::make_shared<Storage>(block.data, size, owner, memory);
}

void Storage::Attach(const void* key, std::shared_ptr<void> value) {
  const std::scoped_lock lock(attachments_mutex_);
  for (auto& [existing, attached] : attachments_) {
    if (existing == key) return attached.swap(value);  // The old one goes with the argument, outside the lock.
  }
  attachments_.emplace_back(key, std::move(value));
}

void* Storage::Attached(const void* key) const {
  const std::scoped_lock lock(attachments_mutex_);
  for (const auto& [existing, attached] : attachments_) {
    if (existing == key) return attached.get();
  }
  return nullptr;
}

Result<Buffer> Buffer::Allocate(const Memory& memory, DType dtype, Extents dims, Layout layout,
                                const ufb_stream* stream) {
  UF_ASSIGN_OR_RETURN(const size_t size, StoredSize(layout, dtype, dims));
  UF_ASSIGN_OR_RETURN(std::shared_ptr<Storage> storage, Storage::Allocate(memory, size, stream));
  return Buffer{.dtype = dtype, .dims = std::move(dims), .layout = layout, .storage = std::move(storage)};
}

Buffer Buffer::Of(const Tensor& tensor) {
  return {.dtype = tensor.dtype(),
          .dims = tensor.dims(),
          .storage = std::make_shared<Storage>(tensor.mutable_data(), tensor.byte_size(), tensor.owner())};
}

Buffer Buffer::Sequence(DType dtype, upflow::Sequence items) {
  Buffer sequence{.dtype = dtype, .dims = {std::ssize(items)}};
  sequence.items = std::move(items);
  return sequence;
}

Result<std::pair<int64_t, int64_t>> ReachOf(ExtentsView dims, ExtentsView strides) {
  std::pair<int64_t, int64_t> reach;
  for (size_t axis = 0; axis < dims.size(); ++axis) {
    int64_t span = 0;
    int64_t& end = strides[axis] < 0 ? reach.first : reach.second;
    if (__builtin_mul_overflow(dims[axis] - 1, strides[axis], &span) || __builtin_add_overflow(end, span, &end) ||
        std::max(end, -(end + 1)) >= int64_t{1} << 56) {
      return OutOfRange("the strides {} reach beyond any memory", FormatExtents(strides));
    }
  }
  return reach;
}

Result<Buffer> Buffer::View(Extents view_dims, Extents view_strides, int64_t view_offset) const {
  if (storage == nullptr || layout != Layout::kRowMajor) return InvalidArgument("only a row-major tensor has views");
  UF_ASSIGN_OR_RETURN(const size_t size, ByteSize(dtype, view_dims));
  Buffer view{.dtype = dtype, .dims = std::move(view_dims), .storage = storage};
  if (size == 0) return view;
  const auto count = static_cast<int64_t>(storage->size() / SizeOf(dtype));
  UF_ASSIGN_OR_RETURN(const auto reach, ReachOf(view.dims, view_strides));
  if (view_offset < -reach.first || view_offset >= count - reach.second) {
    return OutOfRange("a view of shape {} with strides {} at offset {} reaches outside the {} elements of its storage",
                      FormatExtents(view.dims), FormatExtents(view_strides), view_offset, count);
  }
  if (view_offset != 0 || view_strides != RowMajorStrides(view.dims)) view.strides = std::move(view_strides);
  view.offset = view_offset;
  return view;
}

}  // namespace upflow
