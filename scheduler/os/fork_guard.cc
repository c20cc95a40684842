#include "scheduler/os/fork_guard.h"

#include <pthread.h>

#include <algorithm>
#include <utility>

namespace upflow {
namespace {

constexpr int kDepthShift = 32;

uint32_t depth = 0;  // Changes only in a new child, which has one thread.
alignas(128) std::mutex renewal_mutex;
thread_local CallScope* current_call = nullptr;

[[maybe_unused]] const int kRegistered = pthread_atfork(nullptr, nullptr, [] {
  ++depth;
  std::construct_at(&renewal_mutex);
});

// An owner that was idle at the fork moves to this process's depth. One that was not stays behind for good.
bool BeginWork(std::atomic<uint64_t>& counter) {
  for (uint64_t seen = counter; seen >> kDepthShift != depth;) {
    if (static_cast<uint32_t>(seen) != 0) return false;
    if (counter.compare_exchange_weak(seen, (uint64_t{depth} << kDepthShift) + 1)) return true;
  }
  ++counter;
  return true;
}

}  // namespace

uint32_t ForkDepth() { return depth; }
std::mutex& RenewalMutex() { return renewal_mutex; }

Busy::Busy() {
  if (current_call == nullptr) return;
  Add(current_call->busy_.first_);
  for (const Counter& counter : current_call->busy_.others_) Add(counter);
}

Busy::~Busy() {
  if (depth_ != depth || first_ == nullptr) return;
  --*first_;
  for (const Counter& counter : others_) --*counter;
}

bool Busy::Add(const Counter& counter) {
  if (counter == first_ || std::ranges::count(others_, counter) != 0) return true;
  if (first_ != nullptr) others_.reserve(others_.size() + 1);
  if (!BeginWork(*counter)) return false;
  (first_ == nullptr ? first_ : others_.emplace_back()) = counter;
  return true;
}

CallScope::CallScope() : outer_(std::exchange(current_call, this)) {}
CallScope::~CallScope() { current_call = outer_; }

ForkGuard::ForkGuard() : counter_(std::make_shared<std::atomic<uint64_t>>(uint64_t{depth} << kDepthShift)) {}

void ForkGuard::Pin() const {
  pinned_at_ = depth;
  ++pins_;
}

bool ForkGuard::is_lost() const {
  Busy momentary(nullptr);
  return was_pinned() || !(current_call != nullptr ? current_call->busy_ : momentary).Add(counter_);
}

Status ForkGuard::Check() const {
  if (!is_lost()) return Ok();
  return Unsupported("this runtime did not survive fork(), because {}; create another in the child",
                     was_pinned() ? "one of its open devices cannot" : "its work was in progress");
}

}  // namespace upflow
