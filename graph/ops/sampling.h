#pragma once

// Operators that read an image at positions which are data.

#include <cstdint>

#include "graph/base/status.h"
#include "graph/ir/graph.h"

namespace upflow::ops {

struct GridSample {
  enum class Mode : uint8_t { kLinear, kNearest, kCubic };
  enum class Padding : uint8_t { kZeros, kBorder, kReflection };
  Mode mode;
  Padding padding;
  bool align_corners;

  static Result<GridSample> Parse(const Attributes& attributes);
};

struct RoiAlign {
  int64_t height;
  int64_t width;
  int64_t sampling_ratio;  // 0 for about one sample per pixel.
  float spatial_scale;
  bool takes_maximum;
  bool half_pixel;  // Not before opset 16.

  static Result<RoiAlign> Parse(const Node& node);
};

}  // namespace upflow::ops
