#pragma once

// A forked child has none of its parent's threads, and keeps every lock that they held. So what has threads is made
// again there, and the rest can be used unless the fork interrupted some work.

#include <atomic>
#include <cstdint>
#include <functional>
#include <memory>
#include <mutex>

#include "graph/base/status.h"

namespace upflow {

// How many forks lie between the process that loaded this library and this one.
uint32_t ForkDepth();

// Marks a call or a task, which may hold locks.
class Busy {
 public:
  Busy();
  ~Busy();
  Busy(const Busy&) = delete;
  Busy& operator=(const Busy&) = delete;

 private:
  const uint32_t depth_ = ForkDepth();
};

// Tells whether its owner was lost in a fork.
class ForkGuard {
 public:
  // Between these two, the owner holds something that no fork survives.
  void Pin() const;
  void Unpin() const { --pins_; }

  bool is_lost() const { return depth_ != ForkDepth() && !Check().ok(); }
  Status Check() const;

 private:
  const uint32_t depth_ = ForkDepth();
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
