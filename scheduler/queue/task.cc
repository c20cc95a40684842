#include "scheduler/queue/task.h"

#include <algorithm>

#include "scheduler/host/clock.h"
#include "scheduler/host/float_mode.h"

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
    if (const Status& outcome = earlier.Wait(); earlier_[index].needed && status.ok()) status = outcome;
    if (earlier.ended()) InheritOrderOf(earlier);
  }
  earlier_ = {};
  if (background_ && background_->should_stop()) status = Cancelled("the process is exiting");
  End(status.ok() ? Guarded(work_) : status);
}

void Task::Cancel() {
  // A chain of cancelled tasks that kept each other would overflow the stack when it is destroyed.
  for (const Earlier& earlier : std::exchange(earlier_, {})) {
    earlier.task->ended() ? InheritOrderOf(*earlier.task) : Follow(earlier.task);
  }
  was_cancelled_ = true;
  End(Cancelled("the task was cancelled before it started"));
}

const Status& Task::Wait() const {
  if (fork_depth_ != ForkDepth() && !ended()) return kLeftInParent;
  if (!SpinUntil(kSpinSeconds, [&] { return ended(); })) ended_.wait(0);
  return status_;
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
  const OnEnd on_end = std::exchange(on_end_, nullptr);
  status_ = std::move(status);
  ended_ = 1;
  busy_.reset();  // Before the wake-up, after which the waiter may fork.
  ended_.notify_all();
  if (on_end) on_end(status_);
  background_.reset();
}

}  // namespace upflow
