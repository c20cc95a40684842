#pragma once

#include "scheduler/run/frame.h"

namespace upflow {

// Runs the steps [begin, end) of a kernel graph for shapes that may be new. A step is inferred and resized only if a
// type that it depends on differs from the record's, which takes note. What has no room in the run's arenas comes from
// the allocator, and goes back after its last use.
Status RunStages(Frame& frame, int kernel_graph, int begin, int end);

// The stages of one step that come before its launch.
Status Prepare(Frame& frame, StepId id);

}  // namespace upflow
