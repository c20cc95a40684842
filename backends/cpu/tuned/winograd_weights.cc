#include "backends/cpu/tuned/winograd_weights.h"

#include <algorithm>
#include <limits>
#include <vector>

#include "backends/cpu/compiler/tuned/winograd.h"

namespace upflow::cpu {
namespace {

using Four = float __attribute__((vector_size(4 * sizeof(float)), aligned(alignof(float))));

// By reference: g++ 14 for AArch64 crashes on an argument that is less aligned than its size.
Four Abs(const Four& x) { return x < 0 ? -x : x; }

}  // namespace

// The transform evaluates a row of weights at each point, and divides by what the input's transform multiplied in.
WinogradWeights::WinogradWeights(const Product& product, int tile, int64_t input_channels, int64_t output_channels)
    : tile_(tile),
      depth_(input_channels),
      columns_(output_channels),
      width_(product.width()),
      matrix_floats_(product.PackedFloats(depth_, columns_)) {
  std::vector<double> points = {0};
  for (int pair = 0; pair < tile / 2; ++pair)
    points.insert(points.end(), {kWinogradPoints[pair], -kWinogradPoints[pair]});
  for (size_t i = 0; i < points.size(); ++i) {
    double divisor = 1;
    for (const double other : points) divisor *= other == points[i] ? 1 : points[i] - other;
    transform_[i] = {float(1 / divisor), float(points[i] / divisor), float(points[i] * points[i] / divisor)};
  }
  transform_[points.size()] = {0, 0, 1};
}

// Transforms one row of a panel at a time, four filters abreast. The rows of all positions are made side by side and
// then copied out: where they belong, they share one cache set, and would evict each other between two stores.
void WinogradWeights::Pack(const float* weights, float* packed) const {
  const auto transform = transform_;  // No store can alias a copy.
  const auto apply = [&](int point, const Four* taps, int step) {
    return transform[point][0] * taps[0] + transform[point][1] * taps[step] + transform[point][2] * taps[2 * step];
  };
  std::vector<float> staged(positions() * width_);
  for (int64_t row = 0; row < matrix_floats_ / width_; ++row) {
    for (int64_t column = 0; column < width_; column += 4) {
      Four filter[kTaps * kTaps] = {};
      const int64_t first = row / depth_ * width_ + column;
      for (int64_t i = 0; i < std::min<int64_t>(4, columns_ - first); ++i) {
        const float* taps = weights + ((first + i) * depth_ + row % depth_) * kTaps * kTaps;
        for (int tap = 0; tap < kTaps * kTaps; ++tap) filter[tap][i] = taps[tap];
      }
      float* to = &staged[column];
      for (int y = 0; y < tile_ + 2; ++y) {
        const Four line[] = {apply(y, filter, kTaps), apply(y, filter + 1, kTaps), apply(y, filter + 2, kTaps)};
        for (int x = 0; x < tile_ + 2; ++x, to += width_) *reinterpret_cast<Four*>(to) = apply(x, line, 1);
      }
    }
    for (int64_t position = 0; position < positions(); ++position) {
      std::copy_n(&staged[position * width_], width_, packed + position * matrix_floats_ + row * width_);
    }
  }
}

// A row's first tap is its value at 0, its last that at infinity, and the middle one the odd part of a pair of values.
void WinogradWeights::Recover(const float* packed, int64_t column, float* taps) const {
  constexpr int kPoints = 4;
  const int size = tile_ + 2;
  const int points[kPoints] = {0, 1, 2, size - 1};
  const float first = 1 / transform_[0][0];
  const float odd = 0.5F / transform_[1][1];
  const auto untransform = [&](const Four* values, Four* line, int step) {
    line[0] = values[0] * first;
    line[step] = (values[step] - values[2 * step]) * odd;
    line[2 * step] = values[3 * step];
  };
  const float* panel = packed + column * depth_;
  for (int64_t at = 0; at < panel_floats(); at += 4) {
    Four values[kPoints * kPoints];
    for (int i = 0; i < kPoints * kPoints; ++i) {
      const int64_t position = points[i / kPoints] * size + points[i % kPoints];
      values[i] = *reinterpret_cast<const Four*>(panel + position * matrix_floats_ + at);
    }
    Four rows[kPoints * kTaps];
    for (int y = 0; y < kPoints; ++y) untransform(values + y * kPoints, rows + y * kTaps, 1);
    Four filter[kTaps * kTaps];
    for (int x = 0; x < kTaps; ++x) untransform(rows + x, filter + x, kTaps);
    // What is left of a zero must be zero again, or it would let an outlier through.
    Four noise = {};
    for (const Four& tap : filter) noise += Abs(tap) * std::numeric_limits<float>::epsilon();
    for (int tap = 0; tap < kTaps * kTaps; ++tap) {
      *reinterpret_cast<Four*>(taps + tap * panel_floats() + at) = Abs(filter[tap]) < noise ? Four{} : filter[tap];
    }
  }
}

}  // namespace upflow::cpu
