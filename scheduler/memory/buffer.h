#pragma once

#include <cstddef>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "graph/tensor/layout.h"
#include "scheduler/memory/allocator.h"
#include "scheduler/memory/sequence.h"

namespace upflow {

class Device;

// Where bytes can lie: on the host, or in a device's own memory.
struct Memory {
  std::shared_ptr<Allocator> allocator;  // Keeps the device open.
  Device* device = nullptr;              // Null for the host.
};

// A stretch of bytes that buffers share.
class Storage {
 public:
  // Bytes that `owner` keeps alive.
  Storage(void* data, size_t size, std::shared_ptr<const void> owner, Memory memory = {})
      : data_(data), size_(size), memory_(std::move(memory)), owner_(std::move(owner)) {}
  ~Storage();
  Storage(const Storage&) = delete;
  Storage& operator=(const Storage&) = delete;

  // `stream` is where its first use will be queued.
  static Result<std::shared_ptr<Storage>> Allocate(const Memory& memory, size_t size,
                                                   const ufb_stream* stream = nullptr,
                                                   Allocator::Fit fit = Allocator::Fit::kTight);
  // For weights.
  static Result<std::shared_ptr<Storage>> AllocateLasting(const Memory& memory, size_t size);

  void* data() const { return data_; }
  size_t size() const { return size_; }
  Device* device() const { return memory_.device; }
  const std::shared_ptr<const void>& owner() const { return owner_; }

  // The last owner calls this if work that is queued on `stream` may still touch the bytes.
  void FreeInto(const ufb_stream* stream) { stream_ = stream; }

  // Side data, which goes when the storage does.
  void Attach(const void* key, std::shared_ptr<void> value);
  void* Attached(const void* key) const;

 private:
  void* data_;
  size_t size_;
  Memory memory_;
  std::shared_ptr<const void> owner_;
  size_t recycled_capacity_ = 0;  // Of a block that goes back to the allocator's cache.
  const ufb_stream* stream_ = nullptr;
  mutable std::mutex attachments_mutex_;
  std::vector<std::pair<const void*, std::shared_ptr<void>>> attachments_;
};

// A value while a model runs: a tensor on some device, a sequence of them, or nothing. Copies share the contents.
struct Buffer {
  DType dtype = DType::kUndefined;
  Extents dims;
  Layout layout = Layout::kRowMajor;
  std::shared_ptr<Storage> storage;

  // A view has these, counted in elements from the start of the storage.
  std::optional<Extents> strides;
  int64_t offset = 0;

  std::optional<upflow::Sequence> items;  // Of a sequence, which has no storage.

  // False for an absent input and for an empty optional.
  bool present() const { return storage != nullptr || items; }
  bool is_sequence() const { return items.has_value(); }
  bool is_dense() const { return layout == Layout::kRowMajor && !strides; }
  Device* device() const { return storage != nullptr ? storage->device() : nullptr; }
  void* data() const { return static_cast<std::byte*>(storage->data()) + offset * static_cast<int64_t>(SizeOf(dtype)); }

  // Uninitialised.
  static Result<Buffer> Allocate(const Memory& memory, DType dtype, Extents dims, Layout layout = Layout::kRowMajor,
                                 const ufb_stream* stream = nullptr);
  // These two share the elements. AsTensor() is for a dense buffer on the host.
  static Buffer Of(const Tensor& tensor);
  Tensor AsTensor() const { return {dtype, dims, data(), storage}; }
  static Buffer Sequence(DType dtype, upflow::Sequence items);
  static Buffer Sequence(DType dtype, const std::vector<Buffer>& items) {
    return Sequence(dtype, upflow::Sequence(items));
  }

  // Refuses a view that reaches outside the storage.
  Result<Buffer> View(Extents view_dims, Extents view_strides, int64_t view_offset) const;
};

// The lowest and highest offsets from its first element that a non-empty view reaches.
Result<std::pair<int64_t, int64_t>> ReachOf(ExtentsView dims, ExtentsView strides);

}  // namespace upflow
