#pragma once

#include <ctime>

namespace upflow {

// Monotonic seconds, without the weight of <chrono>.
inline double Now() {
  timespec time{};
  clock_gettime(CLOCK_MONOTONIC, &time);
  return static_cast<double>(time.tv_sec) + static_cast<double>(time.tv_nsec) * 1e-9;
}

// One turn of a short busy wait.
inline void Relax() {
#if defined(__x86_64__)
  __builtin_ia32_pause();
#elif defined(__aarch64__)
  asm volatile("yield");
#endif
}

// Busy-waits for `holds` for at most `seconds`, which beats sleeping when the wait is about as short as a wake-up.
template <class Condition>
bool SpinUntil(double seconds, const Condition& holds) {
  if (holds()) return true;
  for (const double deadline = Now() + seconds; Now() < deadline;) {
    for (int turn = 0; turn < 16; ++turn) {
      if (holds()) return true;
      Relax();
    }
  }
  return false;
}

}  // namespace upflow
