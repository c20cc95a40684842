#pragma once

#include "graph/base/status.h"

namespace upflow {

// Tells whether this process is a fork of the one that made the guard, where threads are gone and locks may be held.
class ForkGuard {
 public:
  ForkGuard();
  ~ForkGuard();
  ForkGuard(const ForkGuard&) = delete;
  ForkGuard& operator=(const ForkGuard&) = delete;

  bool forked() const { return page_ != nullptr ? *page_ == 0 : ProcessChanged(); }
  Status Check() const { return forked() ? Refusal() : Ok(); }

 private:
  bool ProcessChanged() const;
  static Status Refusal();

  char* page_ = nullptr;  // The kernel zeroes it in a child: no atfork handler, and no system call per run.
  int process_;
};

}  // namespace upflow
