#include "backends/ascend/emulator/runtime/schedule.h"

#include <algorithm>

namespace upflow::emulator {

bool Access::ConflictsWith(const Access& other) const {
  return allocation == other.allocation && (writes || other.writes) && !has_gaps && !other.has_gaps &&
         data < other.data + other.size && other.data < data + size;
}

void Merge(Clock& clock, const Clock& other) {
  for (const auto& [stream, count] : other) clock[stream] = std::max(clock[stream], count);
}

void Schedule::Submit(aclrtStream stream, Task task) {
  Queue& queue = queues_[stream];
  queue.entries.push_back({.task = std::move(task), .after = queue.clock});
  ++queue.clock[stream];
}

void Schedule::Wait(aclrtStream stream, const Clock& clock) { Merge(queues_[stream].clock, clock); }

const Task* Schedule::FindConflict(const Access& access, const Clock& seen) const {
  for (const auto& [stream, queue] : queues_) {
    const auto found = seen.find(stream);
    const uint64_t first = std::max(queue.retired, found == seen.end() ? 0 : found->second);
    for (size_t i = first - queue.retired; i < queue.entries.size(); ++i) {
      const Task& task = queue.entries[i].task;
      for (const Access& other : task.accesses) {
        if (access.ConflictsWith(other)) return &task;
      }
    }
  }
  return nullptr;
}

const Task* Schedule::FindUser(const Allocation& allocation) const {
  for (const auto& [stream, queue] : queues_) {
    for (const Entry& entry : queue.entries) {
      for (const Access& access : entry.task.accesses) {
        if (access.allocation.get() == &allocation) return &entry.task;
      }
    }
  }
  return nullptr;
}

bool Schedule::Reached(const Clock& clock) const {
  for (const auto& [stream, count] : clock) {
    const auto found = queues_.find(stream);
    if (found != queues_.end() && found->second.executed < count) return false;
  }
  return true;
}

std::vector<Schedule::Queue*> Schedule::Runnable() {
  std::vector<Queue*> runnable;
  for (auto& [stream, queue] : queues_) {
    const size_t next = queue.executed - queue.retired;
    if (!queue.running && next < queue.entries.size() && Reached(queue.entries[next].after)) runnable.push_back(&queue);
  }
  return runnable;
}

Fault Schedule::Retire(const Clock& clock) {
  Fault fault;
  for (const auto& [stream, count] : clock) {
    const auto found = queues_.find(stream);
    if (found == queues_.end()) continue;
    for (Queue& queue = found->second; queue.retired < count; ++queue.retired) {
      if (queue.entries.front().fault.code != cann::kSuccess) fault = std::move(queue.entries.front().fault);
      queue.entries.pop_front();
    }
  }
  return fault;
}

}  // namespace upflow::emulator
