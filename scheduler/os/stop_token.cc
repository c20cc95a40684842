#include "scheduler/os/stop_token.h"

#include <ctime>
#include <utility>

namespace upflow {
namespace {

thread_local StopToken* current = nullptr;

// It moves every few milliseconds, and is several times cheaper to read than the fine clock.
int64_t CoarseNanoseconds() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
  return time.tv_sec * 1'000'000'000 + time.tv_nsec;
}

}  // namespace

StopToken::Scope::Scope(StopToken* token) : outer_(std::exchange(current, token)) {}
StopToken::Scope::~Scope() { current = outer_; }

StopToken* StopToken::OfThisThread() { return current; }

bool StopToken::ShouldStop() {
  if (has_stopped_.load(std::memory_order_relaxed)) return true;
  const int64_t tick = CoarseNanoseconds();
  if (tick == last_tick_.load(std::memory_order_relaxed) || last_tick_.exchange(tick) == 0) return false;
  Status status = Guarded([&] { return check_(source_); });
  if (status.ok()) return false;
  if (!has_stopped_.exchange(true)) reason_ = std::move(status);
  return true;
}

}  // namespace upflow
