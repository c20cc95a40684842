#pragma once

#include <cstddef>
#include <functional>
#include <limits>
#include <memory>

#include "scheduler/queue/task.h"

namespace upflow {

// Starts tasks in the order of submission on threads of its own, which may block on a device where a TBB worker must
// not. Threads start when needed and sleep when idle. With a width of 1, each task also ends before the next starts.
class TaskQueue {
 public:
  static constexpr size_t kUnbounded = std::numeric_limits<size_t>::max();

  struct Options {
    size_t capacity = kUnbounded;  // Of tasks that have not started.
    size_t width = 1;
    bool run_inline = false;
  };

  explicit TaskQueue(Options options);
  // Finishes the submitted tasks. One of them may be the caller.
  ~TaskQueue();
  TaskQueue(const TaskQueue&) = delete;
  TaskQueue& operator=(const TaskQueue&) = delete;

  // Blocks while the queue is full. `on_accept` runs as the task takes its place, so that dependencies which it adds
  // agree with the order of the queue.
  void Submit(const std::shared_ptr<Task>& task, const std::function<void()>& on_accept = nullptr);
  // Waits until the tasks submitted so far have ended. For a width of 1.
  Status Drain();
  void CancelWaiting();

 private:
  struct State;
  PerProcess<State> state_;
};

}  // namespace upflow
