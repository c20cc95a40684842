#pragma once

#include <atomic>
#include <cstddef>
#include <cstdint>
#include <functional>
#include <list>
#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "graph/base/status.h"

struct ufb_stream;

namespace upflow {

class IdleTimer;

// Something that refers to the addresses of an arena, as a capture does, and so must go before it.
class ArenaDependent {
 public:
  virtual ~ArenaDependent() = default;
  // Any thread may call it, but not while the arena is lent.
  virtual void Drop() = 0;
};

// One block for all the intermediates of a run. It belongs to its memory, which lends it to one run at a time.
struct Arena {
  void* data;
  size_t capacity;
  uint64_t id;  // Never 0, and never that of an earlier arena of the same memory.
  const void* borrower;
  uint32_t epoch = 0;
  std::vector<std::weak_ptr<ArenaDependent>> dependents;  // Only the borrower may touch them.
};

// Keeps freed blocks and idle arenas for reuse, because a device allocation is slow and a fresh host page is too. They
// go when memory runs short, when runs have stopped asking for them, and when nothing has come back for some seconds.
//
// A block that queued work may still touch is freed "into" that work's stream: only later work of the same stream can
// get it, until the stream is known to be idle.
class Allocator {
 public:
  struct Source {
    std::string name;
    size_t alignment;
    size_t tail_padding;
    uint64_t capacity = uint64_t{1} << 40;  // An upper bound on the size of the memory.
    std::function<Result<void*>(size_t)> allocate;
    std::function<void(void*, size_t)> deallocate;
    std::function<void(void*, size_t)> on_free;  // Optional.
    std::function<Status(size_t)> admit;         // Optional: whether the memory could provide that much more.
  };

  struct Block {
    void* data = nullptr;
    size_t capacity = 0;
  };

  enum class Fit : bool {
    kTight,  // For what the application may keep.
    kLoose,  // For what ends with its run, and so may take a cached block of up to twice its size.
  };

  struct Stats {
    uint64_t live_bytes = 0;
    uint64_t cached_bytes = 0;
    uint64_t peak_bytes = 0;
    uint64_t allocations = 0;
    uint64_t arena_bytes = 0;  // Idle or lent.
  };

  using Loan = std::list<Arena>::iterator;

  // A `limit` of 0 is none.
  Allocator(Source source, uint64_t limit);
  ~Allocator() { Trim(); }

  // What `size` bytes take up among others in one block.
  size_t Padded(size_t size) const;
  // False if that much would not fit even after all runs have ended.
  bool CouldEverHold(size_t size) const;

  Result<Block> Allocate(size_t size, const ufb_stream* stream = nullptr, Fit fit = Fit::kTight);
  void Free(Block block, const ufb_stream* stream = nullptr);
  // For weights: they are neither rounded up nor cached.
  Result<Block> AllocateExactly(size_t size);
  void Discard(Block block);

  // Prefers an arena that the borrower has had before, in which its captures are still good.
  Result<Loan> Lend(size_t size, const void* borrower);
  // The device must have finished with it.
  void TakeBack(Loan loan);
  // Frees the idle arenas that it was the last to use.
  void Forget(const void* borrower);

  // For memory that someone else allocates, which counts against the limit and in no statistic.
  Status Charge(size_t size);
  void Refund(size_t size);

  void StreamIsIdle(const ufb_stream* stream);
  // Call after each run. It frees what has lain idle for a whole epoch, which takes both some runs and some seconds of
  // `clock`, so that a flurry of small runs does not cost a large one its memory.
  void Age(double (*clock)());
  void Trim();
  Stats stats() const;

 private:
  struct Cached {
    void* data;
    uint32_t epoch;
  };
  using FreeLists = std::map<size_t, std::vector<Cached>>;  // By capacity; the oldest come first.

  bool Reuse(FreeLists& lists, Fit fit, Block& block);
  void CountAsLive(size_t capacity);
  void CountAsCached(size_t capacity);
  Status MakeRoom(size_t size);
  Result<Block> AllocateFresh(size_t capacity);
  template <class Attempt>
  auto WithArenasAsLastResort(const Attempt& attempt);
  void FreeBlocksBefore(uint32_t epoch);
  // Without the lock, as dependents give memory back too. Returns whether there were any.
  bool FreeArenas(const std::function<bool(const Arena&)>& is_chosen);

  const Source source_;
  const uint64_t limit_;
  mutable std::mutex mutex_;
  FreeLists idle_;
  std::map<const ufb_stream*, FreeLists> busy_;
  std::list<Arena> idle_arenas_;
  std::list<Arena> lent_arenas_;
  Stats stats_;
  uint64_t peak_live_bytes_ = 0;
  uint64_t charged_bytes_ = 0;
  uint64_t lasting_bytes_ = 0;
  uint32_t epoch_ = 0;
  std::atomic<uint32_t> runs_;
  std::atomic<double> epoch_ends_at_;
  const std::shared_ptr<IdleTimer> idle_timer_;  // Last, as it uses the rest until it is destroyed.
};

inline constexpr size_t kHostAlignment = 64;

}  // namespace upflow
