#pragma once

#include <upflow/backend.h>

#include "graph/base/status.h"

namespace upflow {

// The host table's make_error.
ufb_error* MakeBackendError(int32_t code, const char* message);

Status ConsumeBackendError(ufb_error* error);

// Takes over what a backend function returned.
inline Status Check(ufb_error* error) { return error == nullptr ? Ok() : ConsumeBackendError(error); }

}  // namespace upflow
