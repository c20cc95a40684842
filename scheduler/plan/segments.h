#pragma once

#include "scheduler/plan/plan.h"

namespace upflow {

// Divides each kernel graph where data decides a shape or control flow begins, so that what lies before and after can
// still be replayed.
void FindSegments(Plan& plan);

}  // namespace upflow
