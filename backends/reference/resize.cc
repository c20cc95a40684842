#include "graph/ops/image/resize.h"

#include <algorithm>

#include "backends/reference/families.h"
#include "backends/reference/numerics.h"
#include "backends/reference/rounding.h"
#include "graph/ops/axes.h"

namespace upflow::reference {
namespace {

using Taps = std::vector<ops::Resize::Tap>;

// Moves elements, so that it is exact for every type.
void PickNearest(const ops::Resize& op, const Scratch<Scratch<Taps>>& taps, const Tensor& data, const Tensor& out) {
  const Extents strides = RowMajorStrides(data.dims());
  Ints offsets;
  Extents position(out.rank());
  do {
    int64_t offset = 0;
    for (size_t axis = 0; axis < position.size() && offset >= 0; ++axis) {
      const Taps& nearest = taps[axis][position[axis]];
      offset = nearest.empty() ? -1 : offset + nearest[0].index * strides[axis];
    }
    offsets.push_back(offset);
  } while (Advance(position, out.dims()));
  if (op.coordinates == ops::Resize::Coordinates::kCropAndResize)
    Store(Doubles(out.count(), op.extrapolation_value), out);
  GatherElements(data, offsets, out);
}

Doubles Resample(const Doubles& values, const ops::AxisSplit& split, const Scratch<Taps>& taps, double outside) {
  Doubles result(split.outer * taps.size() * split.inner);
  double* row = result.data();
  for (int64_t outer = 0; outer < split.outer; ++outer) {
    for (const Taps& sources : taps) {
      if (sources.empty()) std::fill_n(row, split.inner, outside);
      for (const auto& [index, weight] : sources) {
        AddScaled(weight, &values[(outer * split.extent + index) * split.inner], row, split.inner);
      }
      row += split.inner;
    }
  }
  return result;
}

Status Resize(const ops::Resize& op, Call& call) {
  const Tensor& data = call.input(0);
  const Tensor& out = call.output(0);
  UF_ASSIGN_OR_RETURN(const std::vector<ops::ResizeAxis> axes,
                      op.Resolve(data.dims(), call.optional_input(ops::Resize::kRoi),
                                 call.optional_input(ops::Resize::kScales), call.optional_input(ops::Resize::kSizes)));
  Scratch<Scratch<Taps>> taps(axes.size());
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    for (int64_t position = 0; position < axes[axis].output; ++position)
      taps[axis].push_back(op.Taps(axes[axis], position));
  }
  if (op.mode == ops::Resize::Mode::kNearest) {
    PickNearest(op, taps, data, out);
    return Ok();
  }
  Doubles values = ToDoubles(data);
  Extents dims = data.dims();
  for (size_t axis = 0; axis < axes.size(); ++axis) {
    if (!axes[axis].is_identity())
      values = Resample(values, ops::SplitAt(dims, axis), taps[axis], op.extrapolation_value);
    dims[axis] = axes[axis].output;
  }
  for (double& value : values) value = RoundAndSaturate(out.dtype(), value);
  Store(values, out);
  return Ok();
}

constexpr KernelDef kKernels[] = {{"Resize", Parsed<Resize>}};

}  // namespace

std::span<const KernelDef> ResizeKernels() { return kKernels; }

}  // namespace upflow::reference
