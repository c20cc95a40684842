#include "backends/cpu/generic/view.h"

#include <algorithm>
#include <numeric>

namespace upflow::cpu {

View View::Dense(int32_t buffer, Extents dims, Layout layout) {
  View view{.buffer = buffer, .dims = std::move(dims)};
  view.strides.resize(view.rank());
  Extents innermost_first = MemoryOrder(view.rank(), layout);
  std::reverse(innermost_first.begin(), innermost_first.end());
  int64_t stride = 1;
  for (const int64_t axis : innermost_first) {
    view.strides[axis] = stride;
    stride *= view.dims[axis];
  }
  return view;
}

View View::Counter(ExtentsView dims, size_t axis) {
  return View{.dims = {dims[axis]}, .strides = {1}}.Inserted(1, dims.size() - axis - 1);
}

View View::Permuted(ExtentsView order) const {
  View view = *this;
  for (size_t axis = 0; axis < rank(); ++axis) {
    view.dims[axis] = dims[order[axis]];
    view.strides[axis] = strides[order[axis]];
  }
  return view;
}

View View::Narrowed(size_t axis, int64_t start, int64_t count, int64_t step) const {
  View view = *this;
  view.origin += start * strides[axis];
  view.dims[axis] = count;
  view.strides[axis] *= step;
  return view;
}

View View::Inserted(size_t axis, size_t count) const {
  View view = *this;
  view.dims.insert(view.dims.begin() + axis, count, 1);
  view.strides.insert(view.strides.begin() + axis, count, 0);
  return view;
}

View View::Removed(size_t axis, size_t count) const {
  View view = *this;
  view.dims.erase(view.dims.begin() + axis, view.dims.begin() + axis + count);
  view.strides.erase(view.strides.begin() + axis, view.strides.begin() + axis + count);
  return view;
}

View View::Blocked(size_t axis, int64_t blocks, int64_t block_size) const {
  View view = Narrowed(axis, 0, block_size).Inserted(axis);
  view.dims[axis] = blocks;
  view.strides[axis] = strides[axis] * block_size;
  return view;
}

Extents MemoryOrder(size_t rank, Layout layout) {
  Extents order = AxisRange(0, rank);
  if (layout == Layout::kNhwc) std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

Extents AxisRange(size_t begin, size_t end) {
  Extents axes(end - begin);
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

}  // namespace upflow::cpu
