#pragma once

#include <memory>
#include <span>
#include <vector>

#include "scheduler/memory/buffer.h"
#include "scheduler/queue/task_queue.h"

namespace upflow {

// A buffer that tasks may still have to make, write or read.
class Future {
 public:
  explicit Future(Buffer buffer = {}) : buffer_(std::move(buffer)) {}
  // A view, which is ordered together with `base`.
  Future(Buffer buffer, const std::shared_ptr<Future>& base)
      : buffer_(std::move(buffer)), base_(base->base_ != nullptr ? base->base_ : base) {}

  // Of a result, only its task may touch this until that has ended.
  Buffer& buffer() { return buffer_; }

  // Waits for the last task that writes it, and returns that task's error.
  Status AwaitContents(const StopCheck& should_stop = nullptr);
  // Waits until the buffer exists, whatever is in it.
  Status AwaitBuffer() const { return maker_ != nullptr ? maker_->Wait() : Ok(); }

 private:
  friend struct Accesses;

  Future& storage_owner() { return base_ != nullptr ? *base_ : *this; }

  Buffer buffer_;
  std::shared_ptr<Future> base_;
  std::shared_ptr<Task> maker_;
  std::shared_ptr<Task> writer_;
  std::vector<std::shared_ptr<Task>> readers_;  // Since `writer_`.
  std::atomic<bool> was_ever_written_;
};

using FuturePtr = std::shared_ptr<Future>;

// What a task does with which futures. Null ones are passed over.
struct Accesses {
  std::span<const FuturePtr> reads;
  std::span<const FuturePtr> writes;
  std::span<const FuturePtr> makes;  // New ones, whose buffers the task sets.

  // Orders the task after the earlier ones that it conflicts with, and queues it.
  void Submit(TaskQueue& queue, const std::shared_ptr<Task>& task) const;
  // The same, but runs the work on this thread.
  Status RunHere(Task::Work work, StopCheck should_stop = nullptr) const;

 private:
  void Order(const std::shared_ptr<Task>& task) const;
};

}  // namespace upflow
