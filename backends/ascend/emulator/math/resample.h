#pragma once

// Interpolation, with PyTorch's conventions, which aclnn follows.

#include "backends/ascend/emulator/math/value.h"

namespace upflow::emulator {

enum class Filter { kNearest, kNearestExact, kLinear, kCubic };

// A `scale` that is not positive stands for the ratio of the two extents.
Value Resize(const Value& x, int64_t axis, int64_t extent, Filter filter, bool align_corners, double scale);

enum class Border { kZeros, kClamp, kReflect };

// x is [N, C, H, W], and grid [N, h, w, 2] holds (x, y) from -1 to 1.
Value GridSample(const Value& x, const Value& grid, Filter filter, Border border, bool align_corners);

struct RoiOptions {
  bool takes_max;
  int64_t height;
  int64_t width;
  int64_t samples;  // Per axis of a bin; 0 adapts to the box.
  double scale;
};

// boxes is [count, 4] of (x1, y1, x2, y2), with no half-pixel shift.
Value RoiAlign(const Value& x, const Value& boxes, const Value& images, RoiOptions options);

}  // namespace upflow::emulator
