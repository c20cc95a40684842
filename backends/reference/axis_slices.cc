#include "backends/reference/axis_slices.h"

#include <numeric>

namespace upflow::reference {
namespace {

Ints AxesBetween(size_t begin, size_t end) {
  Ints axes(end - begin);
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

}  // namespace

AxisSlices::AxisSlices(ExtentsView dims, std::span<const int64_t> axes) {
  Extents across(dims.begin(), dims.end());
  Extents along(dims.size(), 1);
  for (const int64_t axis : axes) std::swap(across[axis], along[axis]);
  const Extents strides = RowMajorStrides(dims);
  starts_ = StridedOffsets(across, strides);
  steps_ = StridedOffsets(along, strides);
}

AxisSlices::AxisSlices(ExtentsView dims, size_t begin, size_t end) : AxisSlices(dims, AxesBetween(begin, end)) {}

}  // namespace upflow::reference
