#pragma once

// A forked child has none of its parent's threads, and keeps every lock that they held. So what has threads is made
// again there, and a runtime can be used unless the fork interrupted some work of that runtime.

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>
#include <vector>

#include "graph/base/status.h"

namespace upflow {

// How many forks lie between the process that loaded this library and this one.
uint32_t ForkDepth();

// Counts as work, which may hold locks, for the owners of some ForkGuards.
class Busy {
 public:
  // For a task: the owners that this thread's CallScope has checked so far.
  Busy();
  ~Busy();
  Busy(const Busy&) = delete;
  Busy& operator=(const Busy&) = delete;

 private:
  friend class CallScope;
  friend class ForkGuard;
  // The fork depth at which the owner was last used, above the amount of its work. Shared, as a call may end its owner.
  using Counter = std::shared_ptr<std::atomic<uint64_t>>;

  explicit Busy(std::nullptr_t) {}
  // False if the owner was busy at a fork.
  bool Add(const Counter& counter);

  const uint32_t depth_ = ForkDepth();
  Counter first_;  // Most work concerns one runtime, and should not allocate.
  std::vector<Counter> others_;
};

// One call of the C ABI. Each owner whose ForkGuard it checks is busy until it ends.
class CallScope {
 public:
  CallScope();
  ~CallScope();

 private:
  friend class Busy;
  friend class ForkGuard;

  Busy busy_{nullptr};
  CallScope* const outer_;
};

// Tells whether its owner was lost in a fork. Ask inside a CallScope, before any other use of the owner.
class ForkGuard {
 public:
  ForkGuard();

  // Between these two, the owner holds something that no fork survives.
  void Pin() const;
  void Unpin() const { --pins_; }

  bool is_lost() const;
  Status Check() const;

 private:
  bool was_pinned() const { return pins_ != 0 && pinned_at_ != ForkDepth(); }

  const Busy::Counter counter_;
  mutable std::atomic<int> pins_;
  mutable std::atomic<uint32_t> pinned_at_;
};

// A lock that is free in every new child.
std::mutex& RenewalMutex();

// An object that each process makes when it first needs it. A child abandons its parent's.
template <class T>
class PerProcess {
 public:
  explicit PerProcess(std::function<std::shared_ptr<T>()> make) : make_(std::move(make)) {}
  ~PerProcess() {
    if (exists()) delete object_;
  }

  bool exists() const { return depth_.load(std::memory_order_acquire) == ForkDepth(); }
  const std::shared_ptr<T>& get() const {
    if (!exists()) Renew();
    return *object_;
  }

 private:
  void Renew() const {
    const std::scoped_lock lock(RenewalMutex());
    if (exists()) return;
    object_ = new std::shared_ptr<T>(make_());
    depth_ = ForkDepth();
  }

  const std::function<std::shared_ptr<T>()> make_;
  mutable std::shared_ptr<T>* object_ = nullptr;
  mutable std::atomic<uint32_t> depth_ = UINT32_MAX;
};

}  // namespace upflow
