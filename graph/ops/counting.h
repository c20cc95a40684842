#pragma once

// What formulas count with.

#include <cstdint>

#include "graph/ops/builder.h"

namespace upflow::ops {

// Integers of any type and rank, as a list of int64.
inline Expr Int64s(Builder& b, Expr x) { return b.Reshape(b.Cast(x, DType::kInt64), {-1}); }
inline Expr OneIfEqual(Builder& b, Expr x, Expr y) { return b.Cast(b.Op("Equal", {x, y}), DType::kInt64); }
// 0, 1, ... below a count, which has one element.
inline Expr UpTo(Builder& b, Expr count) { return b.Op("Range", {b.Int(0), b.Reshape(count, {}), b.Int(1)}); }
// How many flags along an axis are set. The axis stays.
inline Expr CountSet(Builder& b, Expr flags, int64_t axis) {
  return b.Op("ReduceSum", {b.Cast(flags, DType::kInt64), b.Ints({axis})});
}
// How many of `divisor` cover `count`.
inline Expr DividedUp(Builder& b, Expr count, Expr divisor) {
  return b.Op("Div", {b.Op("Add", {count, b.Op("Sub", {divisor, b.Int(1)})}), divisor});
}

}  // namespace upflow::ops
