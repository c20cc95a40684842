#pragma once

// Where the regions of RoiAlign and MaxRoiPool lie.

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <span>
#include <utility>

#include "graph/ops/definition.h"

namespace upflow::ops {

inline Status CheckRegion(int64_t region, double item, std::span<const double> corners, int64_t batch) {
  if (std::isnan(item) || item < 0 || item >= batch) {
    return OutOfRange("region {} is of image {}, but the batch has {}", region, item, batch);
  }
  constexpr double kLimit = 0x1p40;  // Keeps counts of samples exact.
  if (std::ranges::all_of(corners, [&](double x) { return std::abs(x) <= kLimit; })) return Ok();
  return OutOfRange("region {} has the corners [{}], but they must be {} to {}", region, Joined(corners), -kLimit,
                    kLimit);
}

// The pixels, from the first up to the second, of one bin of a region that includes its `last` pixel.
inline std::pair<int64_t, int64_t> BinPixels(double first, double last, int64_t bin, int64_t bins, int64_t extent) {
  const float bin_size = static_cast<float>(std::max(last - first + 1, 1.0)) / bins;
  const auto inside = [&](float x) { return static_cast<int64_t>(std::clamp<double>(first + x, 0, extent)); };
  return {inside(std::floor(bin * bin_size)), inside(std::ceil((bin + 1) * bin_size))};
}

}  // namespace upflow::ops
