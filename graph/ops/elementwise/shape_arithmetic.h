#pragma once

// Elementwise operators on tracked contents. A result is nothing unless it holds for all values of the symbols, and
// there is always one for static operands, except after a division by zero.

#include <optional>
#include <vector>

#include "graph/ops/op.h"

namespace upflow::ops {

// The contents of the result of the node in `context`, whose inputs broadcast to `shape`.
std::optional<std::vector<Dim>> FollowArithmetic(const InferContext& context, const Shape& shape);

// 1 or 0.
std::optional<Dim> IsNonZero(const Dim& dim);

}  // namespace upflow::ops
