#pragma once

#include <cstdint>

#include "graph/ops/builder.h"

namespace upflow::onnx {

// `scores` is [rows, vocabulary]. `penalty` replaces those of the tokens that would repeat a run of `size` tokens of
// their row of `tokens`.
ops::Expr WithoutRepeatedNgrams(ops::Builder& b, ops::Expr scores, ops::Expr tokens, int64_t size, float penalty);

}  // namespace upflow::onnx
