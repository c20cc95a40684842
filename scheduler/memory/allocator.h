#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <map>
#include <mutex>
#include <string>
#include <vector>

#include "graph/base/status.h"

struct ufb_stream;

namespace upflow {

// Keeps freed blocks for reuse, because a device allocation is slow and a fresh host page is too.
//
// A block that queued work may still touch is freed "into" that work's stream: only later work of the same stream can
// get it, until the stream is known to be idle.
class Allocator {
 public:
  struct Source {
    std::string name;
    size_t alignment;
    size_t tail_padding;
    std::function<Result<void*>(size_t)> allocate;
    std::function<void(void*, size_t)> deallocate;
    std::function<void(void*, size_t)> on_free;  // Optional.
    std::function<Status(size_t)> admit;         // Optional: whether the memory could provide that much more.
  };

  struct Block {
    void* data = nullptr;
    size_t capacity = 0;
  };

  struct Stats {
    uint64_t live_bytes = 0;
    uint64_t cached_bytes = 0;
    uint64_t peak_bytes = 0;
    uint64_t allocations = 0;
  };

  // A `limit` of 0 is none.
  Allocator(Source source, uint64_t limit) : source_(std::move(source)), limit_(limit) {}
  ~Allocator() { Trim(); }

  // What `size` bytes take up among others in one block.
  size_t Padded(size_t size) const;

  Result<Block> Allocate(size_t size, const ufb_stream* stream = nullptr);
  void Free(Block block, const ufb_stream* stream = nullptr);
  // For what lives long and is not worth keeping afterwards: it is neither rounded up nor cached.
  Result<Block> AllocateExactly(size_t size);
  void Discard(Block block);

  // For memory that someone else allocates, which counts against the limit and in no statistic.
  Status Charge(size_t size);
  void Refund(size_t size);

  void StreamIsIdle(const ufb_stream* stream);
  void Trim();
  Stats stats() const;

 private:
  using FreeLists = std::map<size_t, std::vector<void*>>;  // By capacity.

  bool Reuse(FreeLists& lists, Block& block);
  Status MakeRoom(size_t size);
  Result<Block> AllocateFresh(size_t capacity);
  void TrimLocked();

  const Source source_;
  const uint64_t limit_;
  mutable std::mutex mutex_;
  FreeLists idle_;
  std::map<const ufb_stream*, FreeLists> busy_;
  Stats stats_;
  uint64_t peak_live_bytes_ = 0;
  uint64_t charged_bytes_ = 0;
};

inline constexpr size_t kHostAlignment = 64;

}  // namespace upflow
