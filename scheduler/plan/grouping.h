#pragma once

#include "scheduler/plan/plan.h"

namespace upflow {

// Divides the steps into kernel graphs. A chain on one device is one graph. Another device starts another, and so does
// an independent branch that is long enough to be worth a core of its own.
void GroupSteps(Plan& plan);

}  // namespace upflow
