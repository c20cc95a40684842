#include "graph/ops/formula.h"

#include <cmath>
#include <numeric>

#include "graph/ops/rule.h"

namespace upflow::ops {

Expr Widened(Builder& b, Expr x) {
  return Contains(DTypes(DType::kFloat16, DType::kBfloat16), b.dtype(x)) ? b.Cast(x, DType::kFloat32) : x;
}

Expr AsReal(Builder& b, Expr x) { return IsFloat(b.dtype(x)) ? Widened(b, x) : b.Cast(x, DType::kFloat64); }

void OutputLikeInput(Builder& b, Expr y) { b.Output(0, b.Cast(y, b.dtype(b.Input(0)))); }

Expr Like(Builder& b, Expr x, double value) {
  const DType dtype = b.dtype(x);
  if (Contains(kFloats, dtype)) return b.Real(value, dtype);
  if (Contains(kIntegers | kBools, dtype)) return b.Constant(Tensor::FromDoubles(dtype, {}, {&value, 1}));
  b.Fail(Unsupported("there is no arithmetic on {}", dtype));
  return {};
}

Expr Plus(Builder& b, Expr x, double term) { return term == 0 ? x : b.Op("Add", {x, Like(b, x, term)}); }

Expr Times(Builder& b, Expr x, double factor) {
  if (factor == 1) return x;
  return b.Op("Mul", {x, factor == std::trunc(factor) ? Like(b, x, factor) : b.Real(factor, b.dtype(x))});
}

Extents AxesBetween(int64_t begin, int64_t end) {
  Extents axes(end > begin ? end - begin : 0);
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

Expr Reduced(Builder& b, std::string_view op, Expr x, const Extents& axes) {
  return axes.empty() ? x : b.Op(op, {x, b.Ints(axes)});
}

Expr AlongAxis(Builder& b, Expr list, int64_t axis, int64_t rank) {
  const Extents trailing = AxesBetween(1, rank - axis);
  return trailing.empty() ? list : b.Op("Unsqueeze", {list, b.Ints(trailing)});
}

Expr ReshapedTo(Builder& b, Expr x, Expr shape) { return b.Op("Reshape", {x, shape}, {{"allowzero", int64_t{1}}}); }

Expr Diagonals(Builder& b, Expr x) {
  const Expr rows = AlongAxis(b, b.Positions(x, -2), 0, 2);
  return b.Op("Sub", {b.Positions(x, -1), rows});
}

// Gather checks its indices on every device. It would count a negative one from the end, so those are put out of reach.
Expr CheckedLengths(Builder& b, Expr lengths, Expr x, int64_t axis) {
  const Expr count = Plus(b, b.Pick(b.Op("Shape", {x}), 0, axis), 1);
  const Expr given = b.Cast(lengths, DType::kInt64);
  const Expr zero = b.Int(0);
  const Expr is_negative = b.Op("Less", {given, zero});
  const Expr indices = b.Op("Where", {is_negative, b.Op("Sub", {given, count}), given});
  return b.Op("Gather", {b.Op("Range", {zero, count, b.Int(1)}), indices});
}

}  // namespace upflow::ops
