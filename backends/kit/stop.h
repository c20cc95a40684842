#pragma once

// How a long kernel learns that its run has timed out or was cancelled; see should_stop in backend.h.

#include "graph/base/status.h"

namespace upflow::kit {

// For the launch that this thread works on. Once true it stays true, and the launch may leave its outputs unfinished.
bool ShouldStop();
inline Status CheckStop() { return ShouldStop() ? Cancelled("the kernel was stopped") : Ok(); }

}  // namespace upflow::kit
