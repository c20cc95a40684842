// A child would wait for ever for a static that another thread was initialising. The compiler brackets each
// initialisation with these calls, and the linker sends those of our shared objects here.

#include <cstdint>

#include "graph/base/delay_fork.h"

// NOLINTBEGIN(bugprone-reserved-identifier,readability-identifier-naming): the linker chooses the names.
extern "C" {

int __real___cxa_guard_acquire(int64_t* guard);
void __real___cxa_guard_release(int64_t* guard);
void __real___cxa_guard_abort(int64_t* guard);

int __wrap___cxa_guard_acquire(int64_t* guard) {
  upflow::DelayFork::Begin();
  const int must_initialize = __real___cxa_guard_acquire(guard);
  if (must_initialize == 0) upflow::DelayFork::End();
  return must_initialize;
}

void __wrap___cxa_guard_release(int64_t* guard) {
  __real___cxa_guard_release(guard);
  upflow::DelayFork::End();
}

void __wrap___cxa_guard_abort(int64_t* guard) {
  __real___cxa_guard_abort(guard);
  upflow::DelayFork::End();
}
}
// NOLINTEND(bugprone-reserved-identifier,readability-identifier-naming)
