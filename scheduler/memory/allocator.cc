#include "scheduler/memory/allocator.h"

#include <algorithm>
#include <bit>
#include <thread>
#include <tuple>

#include "scheduler/os/idle_timer.h"

namespace upflow {
namespace {

// Ever-new shapes leave blocks that nothing asks for again, so the cache may only be this much above twice the peak.
constexpr uint64_t kCacheSlack = uint64_t{16} << 20;
// A run may borrow an arena of twice its need and this much more. A larger one is left to age.
constexpr size_t kArenaSlack = size_t{64} << 10;
// From this size on, a new arena is worth freeing the blocks that runs without one have left in the cache.
constexpr size_t kLargeArena = size_t{1} << 20;

constexpr uint32_t kRunsInEpoch = 8;
constexpr double kSecondsInEpoch = 2;
constexpr uint32_t kAnyEpoch = UINT32_MAX;

constexpr double kIdleSeconds = 4;
// A smaller cache is not worth a thread to watch it.
constexpr uint64_t kLeastWatched = uint64_t{1} << 20;

size_t RoundUp(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

// Eight classes for each power of two waste at most an eighth.
size_t SizeClass(size_t size) { return RoundUp(size, std::max<size_t>(std::bit_floor(size) / 8, 1)); }

bool Serves(size_t capacity, size_t size) { return capacity >= size && capacity - size <= size + kArenaSlack; }

bool Any(const Arena& /*arena*/) { return true; }

uint64_t BytesOf(const std::list<Arena>& arenas) {
  uint64_t bytes = 0;
  for (const Arena& arena : arenas) bytes += arena.capacity;
  return bytes;
}

}  // namespace

Allocator::Allocator(Source source, uint64_t limit)
    : source_(std::move(source)),
      limit_(limit),
      idle_timer_(std::make_shared<IdleTimer>(kIdleSeconds, [this] { Trim(); })) {}

size_t Allocator::Padded(size_t size) const {
  return RoundUp(std::max<size_t>(size, 1) + source_.tail_padding, source_.alignment);
}

bool Allocator::CouldEverHold(size_t size) const {
  const std::scoped_lock lock(mutex_);
  return size + lasting_bytes_ <= (limit_ != 0 ? limit_ : source_.capacity);
}

// Arenas cost the most to lose, as their captures go with them.
template <class Attempt>
auto Allocator::WithArenasAsLastResort(const Attempt& attempt) {
  std::unique_lock lock(mutex_);
  auto result = attempt();
  if (result.status().code() != ErrorCode::kOutOfMemory || stats_.arena_bytes == BytesOf(lent_arenas_)) return result;
  // An arena in neither list is being freed by another thread, such as the idle timer's.
  do {
    lock.unlock();
    if (!FreeArenas(Any)) std::this_thread::sleep_for(std::chrono::microseconds(100));
    lock.lock();
  } while (stats_.arena_bytes != BytesOf(lent_arenas_) + BytesOf(idle_arenas_));
  return attempt();
}

Result<Allocator::Block> Allocator::Allocate(size_t size, const ufb_stream* stream, Fit fit) {
  return WithArenasAsLastResort([&]() -> Result<Block> {
    Block block{.capacity = SizeClass(Padded(size))};
    if ((stream != nullptr && Reuse(busy_[stream], fit, block)) || Reuse(idle_, fit, block)) return block;
    if (stats_.cached_bytes > 2 * peak_live_bytes_ + kCacheSlack) FreeBlocksBefore(kAnyEpoch);
    return AllocateFresh(block.capacity);
  });
}

void Allocator::Free(Block block, const ufb_stream* stream) {
  if (source_.on_free) source_.on_free(block.data, block.capacity);
  const std::scoped_lock lock(mutex_);
  (stream != nullptr ? busy_[stream] : idle_)[block.capacity].push_back({.data = block.data, .epoch = epoch_});
  CountAsCached(block.capacity);
}

Result<Allocator::Block> Allocator::AllocateExactly(size_t size) {
  return WithArenasAsLastResort([&]() -> Result<Block> {
    UF_ASSIGN_OR_RETURN(const Block block, AllocateFresh(Padded(size)));
    lasting_bytes_ += block.capacity;
    return block;
  });
}

void Allocator::Discard(Block block) {
  source_.deallocate(block.data, block.capacity);
  const std::scoped_lock lock(mutex_);
  stats_.live_bytes -= block.capacity;
  lasting_bytes_ -= block.capacity;
}

Result<Allocator::Loan> Allocator::Lend(size_t size, const void* borrower) {
  const size_t capacity = Padded(size);
  {
    const std::scoped_lock lock(mutex_);
    const auto best = std::ranges::min_element(idle_arenas_, {}, [&](const Arena& arena) {
      return std::tuple(!Serves(arena.capacity, capacity), arena.borrower != borrower, arena.capacity, arena.id);
    });
    if (best != idle_arenas_.end() && Serves(best->capacity, capacity)) {
      best->borrower = borrower;
      stats_.cached_bytes -= best->capacity;
      CountAsLive(best->capacity);
      lent_arenas_.splice(lent_arenas_.begin(), idle_arenas_, best);
      return best;
    }
  }
  // The new one does for the runs that these did for.
  FreeArenas([&](const Arena& arena) { return Serves(capacity, arena.capacity); });
  std::list<Arena> fresh(1);
  return WithArenasAsLastResort([&]() -> Result<Loan> {
    if (capacity >= kLargeArena) FreeBlocksBefore(kAnyEpoch);
    UF_ASSIGN_OR_RETURN(const Block block, AllocateFresh(capacity));
    fresh.front() = {.data = block.data, .capacity = capacity, .id = stats_.allocations, .borrower = borrower};
    lent_arenas_.splice(lent_arenas_.begin(), fresh);
    stats_.arena_bytes += capacity;
    return lent_arenas_.begin();
  });
}

void Allocator::TakeBack(Loan loan) {
  if (source_.on_free) source_.on_free(loan->data, loan->capacity);
  const std::scoped_lock lock(mutex_);
  loan->epoch = epoch_;
  CountAsCached(loan->capacity);
  idle_arenas_.splice(idle_arenas_.begin(), lent_arenas_, loan);
}

void Allocator::Forget(const void* borrower) {
  FreeArenas([&](const Arena& arena) { return arena.borrower == borrower; });
}

Status Allocator::Charge(size_t size) {
  const auto charge = [&]() -> Result<uint64_t> {
    UF_RETURN_IF_ERROR(MakeRoom(size));
    return charged_bytes_ += size;
  };
  return WithArenasAsLastResort(charge).status();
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
    for (const Cached& block : blocks) idle_[capacity].push_back({.data = block.data, .epoch = epoch_});
  }
  busy_.erase(lists);
  CountAsCached(0);  // Only now can these be freed.
}

void Allocator::Age(double (*clock)()) {
  if ((runs_.fetch_add(1, std::memory_order_relaxed) + 1) % kRunsInEpoch != 0) return;
  const double now = clock();
  double end = epoch_ends_at_.load(std::memory_order_relaxed);
  if (now < end || !epoch_ends_at_.compare_exchange_strong(end, now + kSecondsInEpoch)) return;
  std::unique_lock lock(mutex_);
  const uint32_t ended = epoch_++;
  FreeBlocksBefore(ended);
  lock.unlock();
  FreeArenas([&](const Arena& arena) { return arena.epoch < ended; });
}

void Allocator::Trim() {
  FreeArenas(Any);
  const std::scoped_lock lock(mutex_);
  FreeBlocksBefore(kAnyEpoch);
}

Allocator::Stats Allocator::stats() const {
  const std::scoped_lock lock(mutex_);
  return stats_;
}

bool Allocator::Reuse(FreeLists& lists, Fit fit, Block& block) {
  const size_t largest = fit == Fit::kLoose ? 2 * block.capacity : block.capacity;
  for (auto list = lists.lower_bound(block.capacity); list != lists.end() && list->first <= largest; ++list) {
    if (list->second.empty()) continue;
    block = {.data = list->second.back().data, .capacity = list->first};
    list->second.pop_back();
    stats_.cached_bytes -= block.capacity;
    CountAsLive(block.capacity);
    return true;
  }
  return false;
}

void Allocator::CountAsLive(size_t capacity) {
  stats_.live_bytes += capacity;
  peak_live_bytes_ = std::max(peak_live_bytes_, stats_.live_bytes);
}

void Allocator::CountAsCached(size_t capacity) {
  stats_.live_bytes -= capacity;
  stats_.cached_bytes += capacity;
  if (stats_.cached_bytes >= kLeastWatched) idle_timer_->NoteActivity();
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
  FreeBlocksBefore(kAnyEpoch);
  return check();
}

Result<Allocator::Block> Allocator::AllocateFresh(size_t capacity) {
  UF_RETURN_IF_ERROR(MakeRoom(capacity));
  Result<void*> data = source_.allocate(capacity);
  if (data.status().code() == ErrorCode::kOutOfMemory && !idle_.empty()) {
    FreeBlocksBefore(kAnyEpoch);
    data = source_.allocate(capacity);
  }
  UF_RETURN_IF_ERROR(data.status().In("allocating {} bytes on {}", capacity, source_.name));
  ++stats_.allocations;
  CountAsLive(capacity);
  stats_.peak_bytes = std::max(stats_.peak_bytes, stats_.live_bytes + stats_.cached_bytes);
  return Block{.data = *data, .capacity = capacity};
}

void Allocator::FreeBlocksBefore(uint32_t epoch) {
  for (auto& [capacity, blocks] : idle_) {
    const auto first_kept = std::ranges::lower_bound(blocks, epoch, {}, &Cached::epoch);
    for (auto block = blocks.begin(); block != first_kept; ++block) source_.deallocate(block->data, capacity);
    stats_.cached_bytes -= capacity * (first_kept - blocks.begin());
    blocks.erase(blocks.begin(), first_kept);
  }
  std::erase_if(idle_, [](const auto& list) { return list.second.empty(); });
}

bool Allocator::FreeArenas(const std::function<bool(const Arena&)>& is_chosen) {
  std::list<Arena> chosen;
  std::unique_lock lock(mutex_);
  for (auto next = idle_arenas_.begin(); next != idle_arenas_.end();) {
    const auto arena = next++;
    if (is_chosen(*arena)) chosen.splice(chosen.end(), idle_arenas_, arena);
  }
  lock.unlock();
  for (const Arena& arena : chosen) {
    for (const std::weak_ptr<ArenaDependent>& weak : arena.dependents) {
      if (const std::shared_ptr<ArenaDependent> dependent = weak.lock()) dependent->Drop();
    }
    source_.deallocate(arena.data, arena.capacity);
    const std::scoped_lock counting(mutex_);
    stats_.cached_bytes -= arena.capacity;
    stats_.arena_bytes -= arena.capacity;
  }
  return !chosen.empty();
}

}  // namespace upflow
