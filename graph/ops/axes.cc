#include "graph/ops/axes.h"

#include <algorithm>

namespace upflow::ops {

Result<size_t> ResolveAxis(int64_t axis, size_t rank) {
  const auto count = static_cast<int64_t>(rank);
  if (rank == 0) return InvalidModel("axis is {}, but a tensor of rank 0 has no axes", axis);
  if (axis < -count || axis >= count) {
    return InvalidModel("axis is {}, but a tensor of rank {} accepts {} to {}", axis, rank, -count, count - 1);
  }
  return static_cast<size_t>(axis < 0 ? axis + count : axis);
}

Result<std::vector<size_t>> ResolveAxes(std::span<const int64_t> axes, size_t rank) {
  std::vector<size_t> resolved;
  std::vector<bool> is_named(rank);
  for (const int64_t axis : axes) {
    UF_ASSIGN_OR_RETURN(const size_t at, ResolveAxis(axis, rank));
    if (is_named[at]) return InvalidModel("{} names axis {} twice", FormatExtents(axes), at);
    is_named[at] = true;
    resolved.push_back(at);
  }
  return resolved;
}

AxisSplit SplitAt(ExtentsView dims, size_t begin, size_t end) {
  return {.outer = CountOf(dims.first(begin)),
          .extent = CountOf(dims.subspan(begin, end - begin)),
          .inner = CountOf(dims.subspan(end))};
}

Result<Shape> BroadcastShapes(const Shape& a, const Shape& b) {
  Shape result = a.size() >= b.size() ? a : b;
  for (size_t back = 1; back <= std::min(a.size(), b.size()); ++back) {
    const Dim& left = a[a.size() - back];
    const Dim& right = b[b.size() - back];
    Dim& extent = result[result.size() - back];
    if (left == right || right == 1) {
      extent = left;
    } else if (left == 1) {
      extent = right;
    } else if (left.is_static() && right.is_static()) {
      return InvalidModel("shapes {} and {} do not broadcast: {} and {} differ, and neither is 1", a, b, left, right);
    } else {
      extent = left.is_static() ? left : right.is_static() ? right : Broadcast(left, right);
    }
  }
  return result;
}

Status RequireBroadcastsTo(const Shape& from, const Shape& to, std::string_view what) {
  bool fits = from.size() <= to.size();
  for (size_t back = 1; fits && back <= from.size(); ++back) {
    const Dim& source = from[from.size() - back];
    const Dim& target = to[to.size() - back];
    fits = !source.is_static() || !target.is_static() || source == 1 || source == target;
  }
  return fits ? Ok() : InvalidModel("{} has shape {}, which does not broadcast to {}", what, from, to);
}

Extents BroadcastStrides(ExtentsView from, ExtentsView to) {
  const Extents dense = RowMajorStrides(from);
  Extents strides(to.size(), 0);
  for (size_t back = 1; back <= std::min(from.size(), to.size()); ++back) {
    if (from[from.size() - back] != 1) strides[to.size() - back] = dense[from.size() - back];
  }
  return strides;
}

}  // namespace upflow::ops
