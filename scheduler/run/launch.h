#pragma once

#include "scheduler/run/frame.h"

namespace upflow {

// Queues a kernel or copy whose slots have their addresses, and times it if the run is profiled.
Status Launch(Frame& frame, StepId id, InFlight& in_flight, void* workspace);

// The same for a kernel that is being captured, which can have no substitute.
Status LaunchIntoCapture(Frame& frame, StepId id, const InFlight& in_flight, void* workspace,
                         std::span<const StandIn> stand_ins);

}  // namespace upflow
