#pragma once

// Rearranging elements, of any type. On the prebuilt path most of these only make another view, and elements move when
// a call needs them in order. On the compiled path each is an operator.

#include <cstdint>
#include <vector>

#include "backends/ascend/program/program.h"
#include "graph/ops/movement/slice.h"

namespace upflow::ascend {

// Writes `x` to an output of the kernel, if need be by a copy.
void Store(const Array& x, const Array& destination);
Array Dense(const Array& x);
Array Contiguous(const Array& x);

Array Reshape(const Array& x, Extents dims);
Array Flatten(const Array& x);
// Prepends axes of extent 1.
Array WithRank(const Array& x, int64_t rank);
// Makes a vector broadcast along one axis of a tensor of that rank.
Array AlongAxis(const Array& vector, int64_t axis, int64_t rank);
Array Permute(const Array& x, const Extents& order);
Array SwapAxes(const Array& x, int64_t a, int64_t b);
Array Expand(const Array& x, const Extents& dims);
// Each element `times` in a row along the axis.
Array RepeatEach(const Array& x, int64_t axis, int64_t times);
Array Slice(const Array& x, const std::vector<ops::SliceRange>& ranges);
Array Slice(const Array& x, int64_t axis, int64_t start, int64_t count, int64_t step = 1);
Array Concat(const std::vector<Array>& parts, int64_t axis);
// Negative amounts crop.
Array Pad(const Array& x, const Extents& before, const Extents& after, Number fill);

Array Full(Builder& builder, DType dtype, const Extents& dims, Number value);
// 0, 1, ... as int64.
Array Iota(Builder& builder, int64_t count);

Extents BroadcastDims(const Extents& a, const Extents& b);

// The hardware does not check indices. This gives int64 indices that are safe for an axis of `extent`, with negative
// ones counted from the end, and makes the run fail if any was out of range.
Array CheckedIndices(const Array& indices, int64_t extent);
// The same for those that cannot be negative, such as lengths.
Array CheckedPositions(const Array& positions, int64_t extent);
// ONNX's Gather and GatherElements, for safe indices.
Array Take(const Array& x, int64_t axis, const Array& indices);
Array TakeElements(const Array& x, int64_t axis, const Array& indices);

}  // namespace upflow::ascend
