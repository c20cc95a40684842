#include "scheduler/memory/allocator.h"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>

namespace upflow {
namespace {

constexpr size_t kHugePage = size_t{2} << 20;
constexpr size_t kLeastMapped = size_t{128} << 10;
// Ever-new shapes leave blocks that nothing asks for again, so the cache may only be this much above twice the peak.
constexpr uint64_t kCacheSlack = uint64_t{16} << 20;

size_t RoundUp(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

// Eight classes for each power of two waste at most an eighth.
size_t SizeClass(size_t size) { return RoundUp(size, std::max<size_t>(std::bit_floor(size) / 8, 1)); }

// Large blocks bypass malloc, so that freeing them really shrinks the process, and start on a huge page.
void* MapPages(size_t size) {
  const size_t slack = size >= kHugePage ? kHugePage : 0;
  void* mapping = mmap(nullptr, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED) return nullptr;
  if (slack == 0) return mapping;
  const size_t lead = RoundUp(reinterpret_cast<size_t>(mapping), kHugePage) - reinterpret_cast<size_t>(mapping);
  char* data = static_cast<char*>(mapping) + lead;
  if (lead > 0) munmap(mapping, lead);
  munmap(data + RoundUp(size, getpagesize()), slack - lead);
  madvise(data, size, MADV_HUGEPAGE);
  return data;
}

}  // namespace

size_t Allocator::Padded(size_t size) const {
  return RoundUp(std::max<size_t>(size, 1) + source_.tail_padding, source_.alignment);
}

Result<Allocator::Block> Allocator::Allocate(size_t size, const ufb_stream* stream) {
  Block block{.capacity = SizeClass(Padded(size))};
  const std::scoped_lock lock(mutex_);
  if ((stream != nullptr && Reuse(busy_[stream], block)) || Reuse(idle_, block)) return block;
  if (stats_.cached_bytes > 2 * peak_live_bytes_ + kCacheSlack) TrimLocked();
  return AllocateFresh(block.capacity);
}

Result<Allocator::Block> Allocator::AllocateExactly(size_t size) {
  const std::scoped_lock lock(mutex_);
  return AllocateFresh(Padded(size));
}

void Allocator::Free(Block block, const ufb_stream* stream) {
  if (source_.on_free) source_.on_free(block.data, block.capacity);
  const std::scoped_lock lock(mutex_);
  (stream != nullptr ? busy_[stream] : idle_)[block.capacity].push_back(block.data);
  stats_.live_bytes -= block.capacity;
  stats_.cached_bytes += block.capacity;
}

void Allocator::Discard(Block block) {
  source_.deallocate(block.data, block.capacity);
  const std::scoped_lock lock(mutex_);
  stats_.live_bytes -= block.capacity;
}

void Allocator::StreamIsIdle(const ufb_stream* stream) {
  const std::scoped_lock lock(mutex_);
  const auto lists = busy_.find(stream);
  if (lists == busy_.end()) return;
  for (const auto& [capacity, blocks] : lists->second) {
    idle_[capacity].insert(idle_[capacity].end(), blocks.begin(), blocks.end());
  }
  busy_.erase(lists);
}

void Allocator::Trim() {
  const std::scoped_lock lock(mutex_);
  TrimLocked();
}

Allocator::Stats Allocator::stats() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

bool Allocator::Reuse(FreeLists& lists, Block& block) {
  for (auto list = lists.lower_bound(block.capacity); list != lists.end() && list->first <= 2 * block.capacity;
       ++list) {
    if (list->second.empty()) continue;
    block = {.data = list->second.back(), .capacity = list->first};
    list->second.pop_back();
    stats_.cached_bytes -= block.capacity;
    stats_.live_bytes += block.capacity;
    peak_live_bytes_ = std::max(peak_live_bytes_, stats_.live_bytes);
    return true;
  }
  return false;
}

Result<Allocator::Block> Allocator::AllocateFresh(size_t capacity) {
  const auto over_limit = [&] { return limit_ != 0 && stats_.live_bytes + stats_.cached_bytes + capacity > limit_; };
  if (over_limit()) TrimLocked();
  if (over_limit()) {
    return OutOfMemory(
        "{} more bytes on {} would pass the memory limit of {}, with {} in use; raise the limit or use "
        "smaller inputs",
        capacity, source_.name, limit_, stats_.live_bytes + stats_.cached_bytes);
  }
  Result<void*> data = source_.allocate(capacity);
  if (data.status().code() == ErrorCode::kOutOfMemory && stats_.cached_bytes > 0) {
    TrimLocked();
    data = source_.allocate(capacity);
  }
  UF_RETURN_IF_ERROR(data.status().In("allocating {} bytes on {}", capacity, source_.name));
  ++stats_.allocations;
  stats_.live_bytes += capacity;
  stats_.peak_bytes = std::max(stats_.peak_bytes, stats_.live_bytes + stats_.cached_bytes);
  peak_live_bytes_ = std::max(peak_live_bytes_, stats_.live_bytes);
  return Block{.data = *data, .capacity = capacity};
}

void Allocator::TrimLocked() {
  for (const auto& [capacity, blocks] : idle_) {
    for (void* data : blocks) source_.deallocate(data, capacity);
    stats_.cached_bytes -= capacity * blocks.size();
  }
  idle_.clear();
}

Allocator::Source HostMemory(bool poison) {
  Allocator::Source source{.name = "the host", .alignment = kHostAlignment, .tail_padding = 0};
  source.allocate = [](size_t size) -> Result<void*> {
    void* data = size >= kLeastMapped ? MapPages(size) : std::aligned_alloc(kHostAlignment, size);
    if (data == nullptr) return OutOfMemory("the machine has too little memory");
    return data;
  };
  source.deallocate = [](void* data, size_t size) {
    size >= kLeastMapped ? void(munmap(data, size)) : std::free(data);
  };
  if (poison) source.on_free = [](void* data, size_t size) { std::memset(data, 0xFF, size); };
  return source;
}

}  // namespace upflow
