#include "scheduler/memory/allocator.h"

#include <algorithm>
#include <bit>

namespace upflow {
namespace {

// Ever-new shapes leave blocks that nothing asks for again, so the cache may only be this much above twice the peak.
constexpr uint64_t kCacheSlack = uint64_t{16} << 20;

size_t RoundUp(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

// Eight classes for each power of two waste at most an eighth.
size_t SizeClass(size_t size) { return RoundUp(size, std::max<size_t>(std::bit_floor(size) / 8, 1)); }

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

Status Allocator::Charge(size_t size) {
  const std::scoped_lock lock(mutex_);
  UF_RETURN_IF_ERROR(MakeRoom(size));
  charged_bytes_ += size;
  return Ok();
}

void Allocator::Refund(size_t size) {
  const std::scoped_lock lock(mutex_);
  charged_bytes_ -= size;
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

Status Allocator::MakeRoom(size_t size) {
  const auto check = [&] {
    const uint64_t in_use = stats_.live_bytes + stats_.cached_bytes + charged_bytes_;
    if (limit_ != 0 && size > limit_ - in_use) {
      return OutOfMemory(
          "{} more bytes on {} would pass the memory limit of {}, with {} in use; raise the limit or use smaller "
          "inputs",
          size, source_.name, limit_, in_use);
    }
    return source_.admit ? source_.admit(size).In("allocating {} bytes on {}", size, source_.name) : Ok();
  };
  Status status = check();
  if (status.ok() || idle_.empty()) return status;
  TrimLocked();
  return check();
}

Result<Allocator::Block> Allocator::AllocateFresh(size_t capacity) {
  UF_RETURN_IF_ERROR(MakeRoom(capacity));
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

}  // namespace upflow
