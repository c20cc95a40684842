#include "scheduler/queue/task.h"

#include <linux/futex.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <climits>

#include "scheduler/os/clock.h"
#include "scheduler/os/float_mode.h"

namespace upflow {
namespace {

constexpr double kSpinSeconds = 20e-6;

const Status kLeftInParent = Unsupported("the task had not ended at fork(), and goes on only in the parent");

}  // namespace

void Task::MarkAsBackground() {
  busy_.emplace();
  background_.emplace();
}

void Task::Run() {
  const DefaultFloatMode mode;
  Status status;
  for (size_t index = 0; index < earlier_.size(); ++index) {  // NOLINT(modernize-loop-convert): it grows.
    const Task& earlier = *earlier_[index].task;
    if (Status stop = earlier.WaitUnless(should_stop_); !stop.ok()) return Cancel(std::move(stop));
    if (const Status& outcome = earlier.Wait(); earlier_[index].needed && status.ok()) status = outcome;
    if (earlier.ended()) InheritOrderOf(earlier);
  }
  if (background_ && background_->should_stop()) status = Cancelled("the process is exiting");
  End(status.ok() ? Guarded(work_) : status);
}

void Task::Cancel(Status reason) {
  // A chain of cancelled tasks that kept each other would overflow the stack when it is destroyed.
  for (const Earlier& earlier : std::exchange(earlier_, {})) {
    earlier.task->ended() ? InheritOrderOf(*earlier.task) : Follow(earlier.task);
  }
  was_cancelled_ = true;
  End(std::move(reason));
}

std::optional<Status> Task::TryLaunch(std::span<const std::shared_ptr<Task>> launched) {
  // One that overwrites what a launched task reads or writes does not join it, as that could then not be done again.
  const auto is_no_obstacle = [&](const Earlier& earlier) {
    if (earlier.task->has_run()) return !earlier.needed || earlier.task->status_.ok();
    return earlier.needed && std::ranges::find(launched, earlier.task) != launched.end();
  };
  if (!launch_ || (background_ && background_->should_stop()) || !std::ranges::all_of(earlier_, is_no_obstacle)) {
    return std::nullopt;
  }
  const DefaultFloatMode mode;
  Result<std::optional<Status>> outcome = Guarded([&]() -> Result<std::optional<Status>> { return launch_(); });
  return outcome.ok() ? *std::move(outcome) : std::nullopt;
}

const Status& Task::Wait() const {
  if (fork_depth_ != ForkDepth() && !ended()) return kLeftInParent;
  (void)WaitUnless(nullptr);
  return status_;
}

Status Task::WaitUnless(const StopCheck& should_stop) const {
  if (fork_depth_ != ForkDepth() || SpinUntil(kSpinSeconds, [&] { return ended(); })) return Ok();
  constexpr timespec kSlice{.tv_sec = 0, .tv_nsec = static_cast<long>(kSecondsBetweenStopChecks * 1e9)};
  // This stores and then loads, and End() does so the other way round. None of the four may be weaker than seq_cst.
  has_sleepers_ = true;
  while (ended_ == 0) {
    if (should_stop) UF_RETURN_IF_ERROR(Guarded(should_stop));
    syscall(SYS_futex, &ended_, FUTEX_WAIT_PRIVATE, 0, should_stop ? &kSlice : nullptr);
  }
  return Ok();
}

// A cancelled task did not wait its turn, so this one waits in its place.
void Task::InheritOrderOf(const Task& earlier) {
  for (const Earlier& inherited : earlier.earlier_) {
    const auto is_same = [&](const Earlier& known) { return known.task == inherited.task; };
    if (std::none_of(earlier_.begin(), earlier_.end(), is_same)) Follow(inherited.task);
  }
}

void Task::End(Status status) {
  // First, so that a waiter finds the task's buffers released.
  work_ = nullptr;
  launch_ = nullptr;
  if (!was_cancelled_) earlier_ = {};
  should_stop_ = nullptr;
  const OnEnd on_end = std::exchange(on_end_, nullptr);
  status_ = std::move(status);
  busy_.reset();  // Before the end shows, after which the waiter may fork.
  ended_ = 1;
  if (has_sleepers_) syscall(SYS_futex, &ended_, FUTEX_WAKE_PRIVATE, INT_MAX);
  if (on_end) on_end(status_);
  background_.reset();
}

}  // namespace upflow
