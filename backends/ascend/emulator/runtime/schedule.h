#pragma once

// The order of queued work. Each stream has a vector clock, so a missing wait is found on submission, whichever way
// the streams would have happened to interleave.

#include <cstddef>
#include <cstdint>
#include <deque>
#include <functional>
#include <map>
#include <memory>
#include <string>
#include <vector>

#include "backends/ascend/cann/types.h"

namespace upflow::emulator {

struct Allocation;

// Bytes of device or pinned memory that something reads or writes.
struct Access {
  std::shared_ptr<Allocation> allocation;
  std::byte* data = nullptr;  // Where the emulator keeps them.
  size_t size = 0;
  bool writes = false;
  bool has_gaps = false;  // A strided view may interleave with another, so its range proves no conflict.

  bool ConflictsWith(const Access& other) const;
};

struct Fault {
  aclError code = cann::kSuccess;
  std::string text;
};

struct Task {
  std::string name;
  std::vector<Access> accesses;
  std::function<Fault()> run;
};

// For each stream, how many of its tasks come first.
using Clock = std::map<aclrtStream, uint64_t>;

class Schedule {
 public:
  struct Entry {
    Task task;
    Clock after;
    Fault fault;
  };

  struct Queue {
    std::deque<Entry> entries;  // From the first task that the host has not seen complete.
    uint64_t retired = 0;
    uint64_t executed = 0;
    Clock clock;
    bool running = false;
    bool stops_on_failure = false;
    Fault stopped_by;
  };

  Queue& QueueOf(aclrtStream stream) { return queues_[stream]; }
  const std::map<aclrtStream, Queue>& queues() const { return queues_; }
  void Remove(aclrtStream stream) { queues_.erase(stream); }

  void Submit(aclrtStream stream, Task task);
  void Wait(aclrtStream stream, const Clock& clock);

  // An unretired task that conflicts with `access` and that `seen` does not cover, or null.
  const Task* FindConflict(const Access& access, const Clock& seen) const;
  const Task* FindUser(const Allocation& allocation) const;

  bool Reached(const Clock& clock) const;
  std::vector<Queue*> Runnable();

  // Forgets the tasks of a clock that was reached, and returns the last fault among them.
  Fault Retire(const Clock& clock);

 private:
  std::map<aclrtStream, Queue> queues_;
};

void Merge(Clock& clock, const Clock& other);

}  // namespace upflow::emulator
