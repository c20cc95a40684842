#pragma once

#include <upflow/backend.h>

#include "backends/kit/backend.h"

namespace upflow::kit {

// Borrows the constants.
Graph DecodeGraph(const ufb_graph& encoded);
Result<KernelSpec> DecodeSpec(const ufb_graph& encoded);

}  // namespace upflow::kit
