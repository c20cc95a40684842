#include "backends/reference/lanes.h"

#include <numeric>

namespace upflow::reference {
namespace {

Ints AxesBetween(size_t begin, size_t end) {
  Ints axes(end - begin);
  std::iota(axes.begin(), axes.end(), begin);
  return axes;
}

}  // namespace

Lanes::Lanes(ExtentsView dims, std::span<const int64_t> axes) {
  Extents across(dims.begin(), dims.end());
  Extents along(dims.size(), 1);
  for (const int64_t axis : axes) std::swap(across[axis], along[axis]);
  const Extents strides = RowMajorStrides(dims);
  starts_ = StridedOffsets(across, strides);
  steps_ = StridedOffsets(along, strides);
}

Lanes::Lanes(ExtentsView dims, size_t begin, size_t end) : Lanes(dims, AxesBetween(begin, end)) {}

}  // namespace upflow::reference
