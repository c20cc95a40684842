#pragma once

#include <atomic>
#include <cstdint>

#include "graph/base/status.h"

namespace upflow {

// Lets the threads of one launch ask whether to give up, as often as they like: the question reaches its source only
// once in each tick of the system's coarse clock, and never in the first.
class StopToken {
 public:
  // `source.Check()` gives an error once the work should stop. Any thread may call it.
  template <class Source>
  explicit StopToken(const Source& source)
      : source_(&source), check_([](const void* erased) { return static_cast<const Source*>(erased)->Check(); }) {}

  // Makes a token, which may be null, that of this thread.
  class Scope {
   public:
    explicit Scope(StopToken* token);
    ~Scope();
    Scope(const Scope&) = delete;
    Scope& operator=(const Scope&) = delete;

   private:
    StopToken* const outer_;
  };
  static StopToken* OfThisThread();

  bool ShouldStop();
  // Why the work was told to stop, if it was. For when it has ended.
  const Status& reason() const { return reason_; }

 private:
  const void* const source_;
  Status (*const check_)(const void*);
  std::atomic<int64_t> last_tick_;
  std::atomic<bool> has_stopped_;
  Status reason_;
};

}  // namespace upflow
