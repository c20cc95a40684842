#include "scheduler/host/fork_guard.h"

#include <pthread.h>

namespace upflow {
namespace {

// These two change only in a new child, which has one thread.
uint32_t depth = 0;
uint32_t depth_of_last_interruption = 0;

alignas(64) std::atomic<int> busy;
alignas(64) std::mutex renewal_mutex;

[[maybe_unused]] const int kRegistered = pthread_atfork(nullptr, nullptr, [] {
  ++depth;
  if (busy.exchange(0) != 0) depth_of_last_interruption = depth;
  std::construct_at(&renewal_mutex);
});

}  // namespace

uint32_t ForkDepth() { return depth; }
std::mutex& RenewalMutex() { return renewal_mutex; }

Busy::Busy() { ++busy; }

Busy::~Busy() {
  if (depth_ == depth) --busy;
}

void ForkGuard::Pin() const {
  pinned_at_ = depth;
  ++pins_;
}

Status ForkGuard::Check() const {
  if (depth_ == depth) return Ok();
  const bool was_interrupted = depth_of_last_interruption > depth_;
  if (!was_interrupted && (pins_ == 0 || pinned_at_ == depth)) return Ok();
  return Unsupported("this runtime did not survive fork(), because {}; create another in the child",
                     was_interrupted ? "work was in progress" : "one of its open devices cannot");
}

}  // namespace upflow
