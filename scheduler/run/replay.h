#pragma once

#include "scheduler/run/frame.h"

namespace upflow {

// Gives the items of the frame's record their addresses in the arenas that it has borrowed, unless they have them.
void PlaceInArenas(Frame& frame);

// Runs a kernel graph for input shapes that repeat. A predictable segment whose types are as they were is launches and
// nothing else, or one call if the device can capture them. The others go through the stages.
Status Replay(Frame& frame, int kernel_graph);

}  // namespace upflow
