#pragma once

#include <atomic>
#include <cstdint>
#include <mutex>
#include <string>
#include <vector>

#include "graph/base/status.h"
#include "scheduler/os/exit_guard.h"

namespace upflow {

struct ProfileEntry {
  std::string node;
  std::string ops;
  std::string recipe;
  std::string device;
  int kernel_graph;
  double start_seconds;
  double seconds;
  double flops;
  size_t bytes;
};

// What a run shares with the runs nested in it: the means to stop it, and its profile.
class RunControl {
 public:
  // A timeout of 0 is none.
  explicit RunControl(double timeout_seconds = 0, bool profiles = false);

  void Cancel() { cancelled_ = true; }
  // Before the run starts. A null `should_cancel` is never asked.
  void CancelWhen(int32_t (*should_cancel)(void*), void* data) {
    should_cancel_ = should_cancel;
    cancel_data_ = data;
  }
  // For a run in the background.
  void CancelAtExit() { stops_at_exit_ = !ExitHasBegun(); }
  // An error once the run should stop.
  Status Check() const {
    const bool may_stop =
        cancelled_.load(std::memory_order_relaxed) || timeout_ > 0 || should_cancel_ != nullptr || stops_at_exit_;
    return may_stop ? CheckClosely() : Ok();
  }

  // A run that finds too little memory is tried again, unless that cannot help, or it has done what must not be done
  // twice. The last try is frugal: it borrows no arena, and so holds only what it needs at each moment.
  void ForbidRetry() { may_retry_ = false; }
  bool may_retry() const { return may_retry_; }
  void BeginRetry(bool is_frugal);
  bool is_frugal() const { return is_frugal_; }

  // Of the bytes that it or one of its nested runs took, the most.
  void NoteFootprint(uint64_t bytes) {
    if (bytes > footprint()) footprint_.store(bytes, std::memory_order_relaxed);
  }
  uint64_t footprint() const { return footprint_.load(std::memory_order_relaxed); }

  bool profiles() const { return profiles_; }
  void Record(ProfileEntry entry);
  const std::vector<ProfileEntry>& profile() const { return profile_; }

 private:
  Status CheckClosely() const;

  const double timeout_;
  const bool profiles_;
  const double start_;
  std::atomic<bool> cancelled_;
  int32_t (*should_cancel_)(void*) = nullptr;
  void* cancel_data_ = nullptr;
  bool stops_at_exit_ = false;
  std::atomic<bool> may_retry_ = true;
  bool is_frugal_ = false;
  std::atomic<uint64_t> footprint_;
  std::mutex profile_mutex_;
  std::vector<ProfileEntry> profile_;
};

}  // namespace upflow
