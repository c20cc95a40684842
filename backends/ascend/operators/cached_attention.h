#pragma once

#include "backends/ascend/operators/operator.h"

namespace upflow::ascend {

// The host reads the starts and the lengths. The program takes others as updates, so a capture serves the next token.
Result<Array> LowerCachedAttention(const Op& op);

}  // namespace upflow::ascend
