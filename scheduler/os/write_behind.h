#pragma once

#include <functional>

#include "graph/base/digest.h"
#include "graph/base/status.h"

namespace upflow {

// Called between the pieces of a long write, each of which takes about a millisecond.
using Pause = std::function<void()>;

// Writes a cache entry on a thread of its own, and in the gaps between the application's runs. Whoever needs the entry
// makes it hurry and waits for it, and so do fork() and exit().
class WriteBehind {
 public:
  struct Job {
    Digest key;
    // It must not call the application, not even to log: the thread that waits for it may hold any lock.
    std::function<Status(const Pause&)> write;
    std::function<bool()> has_been_busy;              // Since it was last asked.
    std::function<void(const Status&)> report_error;  // Called by the destructor.
  };

  explicit WriteBehind(Job job);
  ~WriteBehind();
  WriteBehind(const WriteBehind&) = delete;
  WriteBehind& operator=(const WriteBehind&) = delete;

  // These cover the writes of all runtimes, which may share a cache.
  static void Finish(const Digest& key);
  static void FinishAll();

 private:
  friend struct PendingWrites;

  void Run();
  bool IsHurriedWithin(double seconds);

  Job job_;
  Status status_;
  bool is_hurried_ = false;
};

}  // namespace upflow
