#include "scheduler/os/exit_guard.h"

#include <pthread.h>
#include <unistd.h>

#include <cstdlib>

#include "scheduler/os/clock.h"
#include "scheduler/os/write_behind.h"

namespace upflow {
namespace {

// A kernel or a callback cannot be interrupted, and may be the very caller of exit().
constexpr double kPatienceSeconds = 5;
// Each costs memory for good, and an application may open devices without end.
constexpr uint64_t kMostHandlers = 32;

std::atomic<int> pending;
std::atomic<bool> exit_has_begun;

[[maybe_unused]] const int kRegistered = pthread_atfork(nullptr, nullptr, [] { pending = 0; });

void StopBackgroundWork(int /*status*/, void* /*data*/) {
  if (exit_has_begun.exchange(true)) return;
  for (const double deadline = Now() + kPatienceSeconds; pending > 0 && Now() < deadline;) usleep(200);
  WriteBehind::FinishAll();
}

}  // namespace

void StopBackgroundWorkAtExit() {
  static std::atomic<uint64_t> handlers;
  // Not atexit(), which does nothing in our shared objects; see graph/base/lasting_statics.cc.
  if (handlers++ < kMostHandlers) on_exit(StopBackgroundWork, nullptr);
}

// Not relaxed: work counts itself and then looks here, while exit() says so here and then counts the work. Only
// sequential consistency keeps both from missing the other.
bool ExitHasBegun() { return exit_has_begun; }

BackgroundWork::BackgroundWork() { ++pending; }

BackgroundWork::~BackgroundWork() {
  if (depth_ == ForkDepth()) --pending;
}

}  // namespace upflow
