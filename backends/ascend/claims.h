#pragma once

#include "backends/ascend/router.h"
#include "backends/kit/backend.h"

namespace upflow::ascend {

// Takes each node that passes a trial: it is lowered for sample shapes, and CANN is asked about each prebuilt call.
// So what this chip or this release of CANN lacks is declined when the model loads, and not discovered in a run.
Status ClaimNodes(kit::Partition& partition, Router& router);

}  // namespace upflow::ascend
