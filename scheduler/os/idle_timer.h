#pragma once

#include <functional>

#include "scheduler/os/fork_guard.h"

namespace upflow {

// Calls a function once activity has stopped. It has a thread only from some activity until that call. fork() and
// exit() wait for a call that has begun, and a forked child's timer starts out stopped.
class IdleTimer {
 public:
  // `on_idle` comes between one and two `periods` of seconds after the last activity.
  IdleTimer(double period, std::function<void()> on_idle);
  // Waits for a call that has begun.
  ~IdleTimer();
  IdleTimer(const IdleTimer&) = delete;
  IdleTimer& operator=(const IdleTimer&) = delete;

  // Reads no clock and takes no lock while the timer runs. `on_idle` may call it too.
  void NoteActivity() noexcept;

 private:
  struct State;

  const PerProcess<State> state_;
};

}  // namespace upflow
