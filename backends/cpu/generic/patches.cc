#include "backends/cpu/generic/patches.h"

#include <algorithm>

namespace upflow::cpu {

CheckedVector<Patch::Side> Patch::SidesAlong(const ops::WindowAxis& axis, bool counts_padding) {
  CheckedVector<Side> sides;
  for (int64_t output = 0; output < axis.output; ++output) {
    const auto taps_before = [&](int64_t position) {
      const int64_t distance = std::max<int64_t>(position + axis.pad_begin - output * axis.stride, 0);
      return std::min((distance + axis.dilation - 1) / axis.dilation, axis.kernel);
    };
    const Range taps = {taps_before(0), taps_before(axis.input) - taps_before(0)};
    const int64_t divisor = counts_padding ? taps_before(axis.input + axis.pad_end) : taps.count;
    if (!sides.empty() && sides.back().taps == taps && sides.back().divisor == divisor) {
      ++sides.back().outputs.count;
    } else {
      sides.push_back({axis, {output, 1}, taps, divisor});
    }
  }
  return sides;
}

CheckedVector<Patch> Patch::Cover(std::span<const ops::WindowAxis> axes, bool counts_padding) {
  if (axes.empty()) return {Patch()};
  const CheckedVector<Side> sides = SidesAlong(axes.back(), counts_padding);
  CheckedVector<Patch> patches;
  for (const Patch& outer : Cover(axes.first(axes.size() - 1), counts_padding)) {
    for (const Side& side : sides) patches.emplace_back(outer).sides_.push_back(side);
  }
  return patches;
}

View Patch::Windows(View input, size_t first_axis) const {
  for (const auto& [axis, outputs, taps, divisor] : sides_) {
    input.dims.push_back(taps.count);
    input.strides.push_back(input.strides[first_axis] * axis.dilation);
    const int64_t start = outputs.first * axis.stride + taps.first * axis.dilation - axis.pad_begin;
    input = input.Narrowed(first_axis++, start, outputs.count, axis.stride);
  }
  return input;
}

View Patch::Outputs(View output, size_t first_axis) const {
  for (const Side& side : sides_) output = output.Narrowed(first_axis++, side.outputs.first, side.outputs.count);
  return output.Inserted(output.rank(), sides_.size());
}

View Patch::Taps(View weights, size_t first_axis) const {
  for (const Side& side : sides_) weights = weights.Narrowed(first_axis++, side.taps.first, side.taps.count);
  return weights;
}

int64_t Patch::divisor() const {
  int64_t product = 1;
  for (const Side& side : sides_) product *= side.divisor;
  return product;
}

}  // namespace upflow::cpu
