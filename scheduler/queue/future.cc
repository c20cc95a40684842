#include "scheduler/queue/future.h"

#include <mutex>

namespace upflow {
namespace {

// A host tensor belongs to no runtime, and can meet tasks of several. One lock puts all tasks in one order, in which
// each waits only for earlier ones, so there is no cycle. It guards no other state.
const PerProcess<std::mutex> kOrderingMutex([] { return std::make_shared<std::mutex>(); });

}  // namespace

Status Future::AwaitContents(const StopCheck& should_stop) {
  Future& owner = storage_owner();
  if (!owner.was_ever_written_) return Ok();
  if (maker_ != nullptr) UF_RETURN_IF_ERROR(maker_->WaitUnless(should_stop));
  UF_RETURN_IF_ERROR(AwaitBuffer());
  std::unique_lock lock(*kOrderingMutex.get());
  const std::shared_ptr<Task> writer = owner.writer_;
  lock.unlock();
  UF_RETURN_IF_ERROR(writer->WaitUnless(should_stop));
  return writer->Wait();
}

void Accesses::Submit(TaskQueue& queue, const std::shared_ptr<Task>& task) const {
  queue.Submit(task, [&] {
    task->MarkAsBackground();
    Order(task);
  });
}

Status Accesses::RunHere(Task::Work work, StopCheck should_stop) const {
  const auto task = std::make_shared<Task>(std::move(work));
  task->StopWhen(std::move(should_stop));
  Order(task);
  task->Run();
  return task->Wait();
}

void Accesses::Order(const std::shared_ptr<Task>& task) const {
  const auto is_settled = [](const std::shared_ptr<Task>& earlier) {
    return earlier == nullptr || (earlier->ended() && earlier->Wait().ok());
  };
  const std::scoped_lock lock(*kOrderingMutex.get());
  for (const FuturePtr& future : reads) {
    if (future == nullptr) continue;
    Future& owner = future->storage_owner();
    if (!is_settled(owner.writer_)) task->Need(owner.writer_);
    // Sweeping only when the count has doubled keeps a weight with thousands of pending readers cheap.
    if (owner.readers_.size() == owner.readers_.capacity()) {
      std::erase_if(owner.readers_, [](const std::shared_ptr<Task>& reader) { return reader->has_run(); });
      owner.readers_.reserve(2 * owner.readers_.size());
    }
    owner.readers_.push_back(task);
  }
  for (const FuturePtr& future : writes) {
    if (future == nullptr) continue;
    Future& owner = future->storage_owner();
    if (!is_settled(owner.maker_)) task->Need(owner.maker_);
    if (owner.writer_ != task && !is_settled(owner.writer_)) task->Follow(owner.writer_);
    for (const std::shared_ptr<Task>& reader : std::exchange(owner.readers_, {})) {
      if (reader != task) task->Follow(reader);
    }
    owner.writer_ = task;
    owner.was_ever_written_ = true;
  }
  if (!makes.empty()) task->AdoptMemoryOf(makes.front());
  for (const FuturePtr& future : makes) {
    future->maker_ = future->writer_ = task;
    future->was_ever_written_ = true;
  }
}

}  // namespace upflow
