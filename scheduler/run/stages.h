#pragma once

#include "scheduler/run/frame.h"

namespace upflow {

// Runs a kernel graph for shapes that are new: each step is inferred, resized and launched, memory comes from the
// caching allocator by use counts, and the frame's record takes note of it all.
Status RunStages(Frame& frame, int kernel_graph);

}  // namespace upflow
