#pragma once

// What many decompositions are written with.

#include <cstdint>
#include <string_view>

#include "graph/ops/builder.h"

namespace upflow::ops {

// 16-bit floats as float32, so that no step of a formula overflows or rounds. Passes on any other.
Expr Widened(Builder& b, Expr x);
// The same, and integers as float64.
Expr AsReal(Builder& b, Expr x);
// Output 0, in the type of input 0.
void OutputLikeInput(Builder& b, Expr y);

// A scalar of the type of `x`, which must be a number or bool.
Expr Like(Builder& b, Expr x, double value);
Expr Plus(Builder& b, Expr x, double term);
Expr Times(Builder& b, Expr x, double factor);

// The numbers from `begin` up to `end`.
Extents AxesBetween(int64_t begin, int64_t end);
// ReduceSum, ReduceMean or ReduceMax, keeping the rank. With no axes, that is `x`.
Expr Reduced(Builder& b, std::string_view op, Expr x, const Extents& axes);
// A list, shaped to broadcast along one axis of a tensor of rank `rank`.
Expr AlongAxis(Builder& b, Expr list, int64_t axis, int64_t rank);
// Takes each extent as it is, even 0.
Expr ReshapedTo(Builder& b, Expr x, Expr shape);

// For each element of the matrices in the last two axes, its column minus its row.
Expr Diagonals(Builder& b, Expr x);
// `lengths` as int64. The run fails unless each is from 0 to the extent of that axis of `x`.
Expr CheckedLengths(Builder& b, Expr lengths, Expr x, int64_t axis);

}  // namespace upflow::ops
