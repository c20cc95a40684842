#pragma once

// Kernels compute in double or int64_t whatever the tensors' types, and move other elements as bytes.

#include <cstddef>
#include <cstdint>
#include <span>

#include "backends/reference/scratch.h"
#include "graph/base/status.h"
#include "graph/tensor/tensor.h"

namespace upflow::reference {

using Doubles = Scratch<double>;
using Ints = Scratch<int64_t>;

Doubles ToDoubles(const Tensor& tensor);
Ints ToInts(const Tensor& tensor);
// After broadcasting to `dims`.
Doubles ToDoubles(const Tensor& tensor, ExtentsView dims);
Ints ToInts(const Tensor& tensor, ExtentsView dims);

// `values` has one entry for each element of `out`.
void Store(std::span<const double> values, const Tensor& out);
void Store(std::span<const int64_t> values, const Tensor& out);

// The tensors have one type, which may be any.
void CopyElements(const Tensor& from, int64_t from_index, const Tensor& to, int64_t to_index, int64_t count = 1);
// Element i of `out` becomes element offsets[i] of `from`. Where that offset is negative, it is left alone.
void GatherElements(const Tensor& from, std::span<const int64_t> offsets, const Tensor& out);
void FillWith(const Tensor& element, const Tensor& out);
// All bits clear, which is also false and the empty string.
void FillWithZeros(const Tensor& out);

// The offset of each element, in row-major order, of the view with these extents and strides.
Ints StridedOffsets(ExtentsView dims, ExtentsView strides, int64_t first = 0);
// For each element of `to`, the offset of its source in `from`.
Ints BroadcastOffsets(ExtentsView from, ExtentsView to);
// For each element of a transposed tensor, the offset of its source in one with the extents `dims`.
Ints PermutedOffsets(ExtentsView dims, std::span<const int64_t> perm);
int64_t OffsetOf(ExtentsView position, ExtentsView strides);
// Steps `position` through `dims` in row-major order. After the last, it is all zeros again and the result is false.
bool Advance(std::span<int64_t> position, ExtentsView dims);

// Element `at` of `indices` as a position along `axis` of `data`. Negative ones count from the end.
Result<int64_t> CheckedIndex(const Tensor& indices, int64_t at, const Tensor& data, size_t axis);

}  // namespace upflow::reference
