#pragma once

#include <atomic>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "graph/base/status.h"
#include "scheduler/os/exit_guard.h"

namespace upflow {

// Gives the error with which a wait should end early, if any. As it may be the application's callback, it has to be
// polled.
using StopCheck = std::function<Status()>;
inline constexpr double kSecondsBetweenStopChecks = 0.01;

// A piece of work that ends exactly once: done, failed or cancelled.
class Task {
 public:
  using Work = std::function<Status()>;
  // Puts the work on a device's stream without waiting for it, or gives nothing if it cannot. The work may be done
  // again.
  using Launch = std::function<std::optional<Status>()>;
  using OnEnd = std::function<void(const Status&)>;

  // `on_end` is called after the waiters are woken.
  explicit Task(Work work, OnEnd on_end = nullptr) : work_(std::move(work)), on_end_(std::move(on_end)) {}

  // These are for before the task is queued. If a task that it needs fails, this one fails with the same error.
  void Need(std::shared_ptr<Task> other) { earlier_.push_back({std::move(other), true}); }
  void Follow(std::shared_ptr<Task> other) { earlier_.push_back({std::move(other), false}); }
  // Lets a timeout or a cancellation end the task while it waits in a queue, or for other tasks.
  void StopWhen(StopCheck should_stop) { should_stop_ = std::move(should_stop); }
  void MayLaunch(Launch launch) { launch_ = std::move(launch); }
  // For a task that no call waits for: a fork must notice it, and an exit cancels it.
  void MarkAsBackground();
  // Lets the object end as usual, but has its memory freed with this task's, which the submitting thread mostly does.
  // If the queue's thread freed it, the two would fight over malloc's lock.
  void AdoptMemoryOf(std::weak_ptr<void> object) { adopted_ = std::move(object); }

  // Whoever took the task from its queue calls one of these. Run() blocks until the earlier tasks have ended.
  void Run();
  void Cancel(Status reason);
  // Or these: the first gives nothing unless the task needs no others but the `launched`, which are on the same stream.
  // Once the stream has been waited for, End() or Run() follows.
  std::optional<Status> TryLaunch(std::span<const std::shared_ptr<Task>> launched);
  void End(Status status);

  bool can_stop() const { return should_stop_ != nullptr; }
  Status CheckStop() const { return can_stop() ? Guarded(should_stop_) : Ok(); }

  bool ended() const { return ended_.load(std::memory_order_acquire) != 0; }
  // Ended, and not by Cancel(): so the tasks that it was ordered after have ended too.
  bool has_run() const { return ended() && !was_cancelled_; }
  const Status& Wait() const;
  // Returns the error of `should_stop`, which may be null, if that comes before the end.
  Status WaitUnless(const StopCheck& should_stop) const;

 private:
  struct Earlier {
    std::shared_ptr<Task> task;
    bool needed;
  };

  void InheritOrderOf(const Task& earlier);

  Work work_;
  Launch launch_;
  OnEnd on_end_;
  StopCheck should_stop_;
  std::vector<Earlier> earlier_;
  std::weak_ptr<void> adopted_;
  Status status_;
  bool was_cancelled_ = false;
  std::atomic<int> ended_;  // A futex, as std::atomic has no wait with a timeout.
  mutable std::atomic<bool> has_sleepers_;
  const uint32_t fork_depth_ = ForkDepth();
  std::optional<Busy> busy_;
  std::optional<BackgroundWork> background_;
};

}  // namespace upflow
