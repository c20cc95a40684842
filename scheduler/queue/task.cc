#include "scheduler/queue/task.h"

#include <algorithm>

#include "scheduler/host/clock.h"

namespace upflow {
namespace {

constexpr double kSpinSeconds = 20e-6;

}  // namespace

void Task::Run() {
  Status status;
  for (size_t index = 0; index < earlier_.size(); ++index) {
    const Task& earlier = *earlier_[index].task;
    if (const Status& outcome = earlier.Wait(); earlier_[index].needed && status.ok()) status = outcome;
    // A cancelled task did not wait its turn, so this one waits in its place.
    for (const Earlier& inherited : earlier.earlier_) {
      const auto is_same = [&](const Earlier& known) { return known.task == inherited.task; };
      if (std::none_of(earlier_.begin(), earlier_.end(), is_same)) Follow(inherited.task);
    }
  }
  earlier_ = {};
  End(status.ok() ? Guarded(work_) : status);
}

void Task::Cancel() {
  was_cancelled_ = true;
  End(Cancelled("the task was cancelled before it started"));
}

const Status& Task::Wait() const {
  if (!SpinUntil(kSpinSeconds, [&] { return ended(); })) ended_.wait(0);
  return status_;
}

void Task::End(Status status) {
  // First, so that a waiter finds the task's buffers released.
  work_ = nullptr;
  const OnEnd on_end = std::exchange(on_end_, nullptr);
  status_ = std::move(status);
  ended_ = 1;
  ended_.notify_all();
  if (on_end) on_end(status_);
}

}  // namespace upflow
