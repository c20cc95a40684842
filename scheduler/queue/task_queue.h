#pragma once

#include <cstddef>
#include <functional>
#include <limits>
#include <memory>

#include "scheduler/queue/task.h"

namespace upflow {

// The launches of a queue's tasks that the device may still be working on.
class Batch {
 public:
  virtual ~Batch() = default;
  virtual bool is_full() const = 0;
  // Waits for them, releases what they hold, and gives the device's first fault. It must not throw.
  virtual Status Settle() = 0;
};

// Starts tasks in the order of submission on threads of its own, which may block on a device where a TBB worker must
// not. Threads start when needed and sleep when idle. With a width of 1, tasks also end in order, and each before
// the next starts unless both are launches of one batch.
class TaskQueue {
 public:
  static constexpr size_t kUnbounded = std::numeric_limits<size_t>::max();

  struct Options {
    size_t capacity = kUnbounded;  // Of tasks that have not started.
    size_t width = 1;
    bool run_inline = false;
    std::shared_ptr<Batch> batch;  // Optional, and only for a width of 1.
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
