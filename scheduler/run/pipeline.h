#pragma once

#include <functional>

#include "graph/base/status.h"
#include "scheduler/queue/threads.h"

namespace upflow {

enum class Stage : uint8_t { kInfer, kResize, kLaunch };

// Items that each pass through the three stages. Within a stage they go one at a time, in order.
struct PipelineWork {
  int count;
  std::function<Status(Stage, int item)> run;
  // How many items must be launched before this one can be inferred; never more than those before it.
  std::function<int(int item)> needs_launched;
};

// Both return the error that the serial order meets first. Nothing of `work` runs after they return.
Status RunSerially(const PipelineWork& work);

// The caller launches, while a TBB task infers and resizes ahead. A stage that cannot go on is simply not run, and the
// caller takes over any stage that nobody is in. So there is no wait that could deadlock, even if the task never
// starts.
Status RunPipelined(const PipelineWork& work, const Threads& threads);

}  // namespace upflow
