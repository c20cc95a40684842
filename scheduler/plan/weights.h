#pragma once

#include "scheduler/plan/lowering.h"

namespace upflow {

// Fills the constant slots: packed, converted and uploaded as their kernels want. Each large constant leaves the graph
// as soon as it has all its forms, so that loading never holds the weights twice.
Status PlaceWeights(const Lowering& lowering, Plan& plan);

}  // namespace upflow
