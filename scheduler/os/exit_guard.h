#pragma once

// exit() takes apart the application's static objects and the vendors' libraries, so work on our threads must end
// first.

#include <cstdint>

#include "scheduler/os/fork_guard.h"

namespace upflow {

// Makes exit() stop background work before it calls the handlers that have been registered so far.
void StopBackgroundWorkAtExit();

bool ExitHasBegun();

// Marks work that goes on after the call that submitted it. exit() waits a few seconds for it to end.
class BackgroundWork {
 public:
  BackgroundWork();
  ~BackgroundWork();
  BackgroundWork(const BackgroundWork&) = delete;
  BackgroundWork& operator=(const BackgroundWork&) = delete;

  // What the application's own exit handlers submit goes on.
  bool should_stop() const { return !began_during_exit_ && ExitHasBegun(); }

 private:
  const uint32_t depth_ = ForkDepth();
  const bool began_during_exit_ = ExitHasBegun();
};

}  // namespace upflow
