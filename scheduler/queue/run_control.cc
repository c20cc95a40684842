#include "scheduler/queue/run_control.h"

#include "scheduler/os/clock.h"

namespace upflow {

RunControl::RunControl(double timeout_seconds, bool profiles)
    : timeout_(timeout_seconds), profiles_(profiles), start_(timeout_seconds > 0 || profiles ? Now() : 0) {}

Status RunControl::CheckClosely() const {
  if (cancelled_ || (should_cancel_ != nullptr && should_cancel_(cancel_data_) != 0)) {
    return Cancelled("the run was cancelled");
  }
  if (stops_at_exit_ && ExitHasBegun()) return Cancelled("the process is exiting");
  const bool is_late = timeout_ > 0 && Now() - start_ > timeout_;
  return is_late ? TimedOut("the run passed its timeout of {} s", timeout_) : Ok();
}

void RunControl::BeginRetry(bool is_frugal) {
  is_frugal_ = is_frugal;
  profile_.clear();
}

void RunControl::Record(ProfileEntry entry) {
  entry.start_seconds -= start_;
  const std::scoped_lock lock(profile_mutex_);
  profile_.push_back(std::move(entry));
}

}  // namespace upflow
