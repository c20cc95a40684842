#pragma once

#include <cstdint>
#include <span>

#include "backends/cpu/native/kernel.h"
#include "graph/ops/axes.h"

namespace upflow::cpu {

// Copies those slices of input 0, seen as `split`, to `result`.
void PickSlices(kit::Host host, const Call& call, const ops::AxisSplit& split, std::span<const int64_t> picks,
                void* result);

}  // namespace upflow::cpu
