#include "graph/ops/attention/heads.h"

#include <array>

namespace upflow::ops {

Expr ReshapeTo(Builder& b, Expr x, const std::vector<Expr>& extents) {
  return b.Op("Reshape", {x, b.List(extents)}, {{"allowzero", int64_t{1}}});
}

Expr SplitHeads(Builder& b, Expr x, int64_t heads) {
  return b.Op("Reshape", {x, b.List({b.Ints({0, 0, heads}), b.Op("Div", {b.Extent(x, 2), b.Int(heads)})})});
}

Expr MergeHeads(Builder& b, Expr x) {
  return b.Op("Reshape", {x, b.List({b.Ints({0, 0}), b.Op("Mul", {b.Extent(x, 2), b.Extent(x, 3)})})});
}

Expr SwapHeadsAndTokens(Builder& b, Expr x) { return b.Transpose(x, {0, 2, 1, 3}); }

Expr Resized(Builder& b, Expr x, int64_t axis, Expr extent, double fill) {
  if (!x) return x;
  const Expr growth = b.Op("Sub", {extent, b.Extent(x, axis)});
  if (b.type(growth).contents == Shape{0}) return x;
  const Expr element = b.Constant(Tensor::FromDoubles(b.dtype(x), {}, std::array{fill}));
  return b.Op("Pad", {x, b.List({b.Ints({0}), growth}), element, b.Ints({axis})});
}

Expr PositionsFrom(Builder& b, Expr starts, Expr x) {
  return b.Op("Add", {b.Op("Unsqueeze", {b.Cast(starts, DType::kInt64), b.Ints({1})}), b.Positions(x, 1)});
}

Expr Any(Builder& b, Expr flags, int64_t axis) {
  return b.Op("Greater", {b.Op("ReduceMax", {b.Cast(flags, DType::kFloat32), b.Ints({axis})}), b.Real(0)});
}

Expr AndIfPresent(Builder& b, Expr x, Expr y) {
  if (x && y) return b.Op("And", {x, y});
  return x ? x : y;
}

}  // namespace upflow::ops
