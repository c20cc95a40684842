#pragma once

#include <cstdint>

#include "graph/base/status.h"
#include "graph/ir/attributes.h"

namespace upflow::ops {

// How ScatterElements and ScatterND merge an update with what is there. Updates apply in row-major order.
enum class ScatterReduction : uint8_t { kNone, kAdd, kMul, kMax, kMin };

Result<ScatterReduction> ParseScatterReduction(const Attributes& attributes);

}  // namespace upflow::ops
