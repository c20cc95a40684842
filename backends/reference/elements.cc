#include "backends/reference/elements.h"

#include <algorithm>
#include <numeric>

#include "backends/reference/stop.h"
#include "graph/ops/axes.h"

namespace upflow::reference {
namespace {

template <class T>
Scratch<T> Broadcasted(Scratch<T> values, ExtentsView from, ExtentsView to) {
  if (CountOf(from) == CountOf(to)) return values;
  Scratch<T> repeated;
  repeated.reserve(CountOf(to));
  for (const int64_t offset : BroadcastOffsets(from, to)) repeated.push_back(values[offset]);
  return repeated;
}

}  // namespace

Doubles ToDoubles(const Tensor& tensor) {
  if (tensor.dtype() == DType::kFloat32) return {tensor.data<float>(), tensor.data<float>() + tensor.count()};
  Doubles values(tensor.count());
  for (size_t i = 0; i < values.size(); ++i) values[i] = tensor.DoubleAt(i);
  return values;
}

Doubles ToDoubles(const Tensor& tensor, ExtentsView dims) {
  return Broadcasted(ToDoubles(tensor), tensor.dims(), dims);
}

Ints ToInts(const Tensor& tensor) {
  Ints values(tensor.count());
  for (int64_t i = 0; i < std::ssize(values); ++i) values[i] = tensor.IntAt(i);
  return values;
}

Ints ToInts(const Tensor& tensor, ExtentsView dims) { return Broadcasted(ToInts(tensor), tensor.dims(), dims); }

void Store(std::span<const double> values, const Tensor& out) {
  for (size_t i = 0; i < values.size(); ++i) StoreDouble(out.dtype(), out.mutable_data(), i, values[i]);
}

void Store(std::span<const int64_t> values, const Tensor& out) {
  for (size_t i = 0; i < values.size(); ++i) StoreInt(out.dtype(), out.mutable_data(), i, values[i]);
}

void CopyElements(const Tensor& from, int64_t from_index, const Tensor& to, int64_t to_index, int64_t count) {
  const size_t size = SizeOf(to.dtype());
  std::copy_n(from.data() + from_index * size, count * size, to.mutable_data() + to_index * size);
}

void GatherElements(const Tensor& from, std::span<const int64_t> offsets, const Tensor& out) {
  for (size_t i = 0; i < offsets.size(); ++i) {
    if (offsets[i] >= 0) CopyElements(from, offsets[i], out, i);
  }
}

void FillWith(const Tensor& element, const Tensor& out) {
  for (int64_t i = 0, count = out.count(); i < count; ++i) CopyElements(element, 0, out, i);
}

void FillWithZeros(const Tensor& out) { std::fill_n(out.mutable_data(), out.byte_size(), std::byte{0}); }

Ints StridedOffsets(ExtentsView dims, ExtentsView strides, int64_t first) {
  Ints offsets(CountOf(dims), first);
  if (offsets.empty()) return offsets;
  // The offsets within the axes after `axis` are known, and each further step along it repeats them, shifted.
  int64_t known = 1;
  for (size_t axis = dims.size(); axis-- > 0; known *= dims[axis]) {
    for (int64_t i = known; i < known * dims[axis]; ++i) offsets[i] = offsets[i - known] + strides[axis];
  }
  return offsets;
}

Ints BroadcastOffsets(ExtentsView from, ExtentsView to) { return StridedOffsets(to, ops::BroadcastStrides(from, to)); }

Ints PermutedOffsets(ExtentsView dims, std::span<const int64_t> perm) {
  const Extents dense = RowMajorStrides(dims);
  Extents permuted;
  Extents strides;
  for (const int64_t axis : perm) {
    permuted.push_back(dims[axis]);
    strides.push_back(dense[axis]);
  }
  return StridedOffsets(permuted, strides);
}

int64_t OffsetOf(ExtentsView position, ExtentsView strides) {
  return std::inner_product(position.begin(), position.end(), strides.begin(), int64_t{0});
}

bool Advance(std::span<int64_t> position, ExtentsView dims) {
  CountWork(std::ssize(dims));
  for (size_t axis = dims.size(); axis-- > 0;) {
    if (++position[axis] < dims[axis]) return true;
    position[axis] = 0;
  }
  return false;
}

Result<int64_t> CheckedIndex(const Tensor& indices, int64_t at, const Tensor& data, size_t axis) {
  const int64_t index = indices.IntAt(at);
  const int64_t extent = data.dims()[axis];
  if (index >= -extent && index < extent) return index < 0 ? index + extent : index;
  if (extent == 0) {
    return OutOfRange("indices[{}] is {}, but axis {} of data {} is empty", at, index, axis,
                      FormatExtents(data.dims()));
  }
  return OutOfRange("indices[{}] is {}, but axis {} of data {} accepts {} to {}", at, index, axis,
                    FormatExtents(data.dims()), -extent, extent - 1);
}

}  // namespace upflow::reference
