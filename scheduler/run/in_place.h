#pragma once

// A caller may give one buffer as both an input and an output. A kernel that can updates it in place. Any other output
// is computed elsewhere, and copied into the buffer when the run ends.

#include "scheduler/run/frame.h"

namespace upflow {

// Whether the output at `root` may be computed in `given` without spoiling an input that is still needed.
bool MayComputeIn(const Frame& frame, SlotId root, const Buffer& given);

// Call before outputs are copied into the caller's buffers. If that will overwrite an input, the outputs that may only
// be passing one on get bytes of their own.
Status DetachOutputsFromInputs(Frame& frame);

}  // namespace upflow
