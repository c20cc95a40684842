#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <string_view>
#include <vector>

#include "graph/base/status.h"
#include "graph/shape/type.h"

namespace upflow::ops {

// A negative axis counts from the end.
Result<size_t> ResolveAxis(int64_t axis, size_t rank);
// Keeps the order, and refuses an axis that is named twice.
Result<std::vector<size_t>> ResolveAxes(std::span<const int64_t> axes, size_t rank);

// An attribute that names an axis.
struct Axis {
  int64_t value;

  Result<size_t> Resolve(size_t rank) const { return ResolveAxis(value, rank); }
  // For a rank that the shape rule has accepted.
  size_t In(size_t rank) const { return value < 0 ? value + rank : value; }
};

// A tensor seen as [outer, extent, inner], where `extent` spans the axes from `begin` up to `end`.
struct AxisSplit {
  int64_t outer;
  int64_t extent;
  int64_t inner;
};
AxisSplit SplitAt(ExtentsView dims, size_t begin, size_t end);
inline AxisSplit SplitAt(ExtentsView dims, size_t axis) { return SplitAt(dims, axis, axis + 1); }

// NumPy's broadcasting. Fails only where static extents prove that it must.
Result<Shape> BroadcastShapes(const Shape& a, const Shape& b);
// One-way broadcasting, in which `to` may not grow. `what` names the tensor whose shape is `from`.
Status RequireBroadcastsTo(const Shape& from, const Shape& to, std::string_view what);
// For each axis of `to`, the step through a row-major tensor of extents `from`; 0 where that is repeated.
Extents BroadcastStrides(ExtentsView from, ExtentsView to);

}  // namespace upflow::ops
