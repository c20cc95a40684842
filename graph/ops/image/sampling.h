#pragma once

// Operators that read an image at positions which are data.

#include <cstdint>

#include "graph/ops/definition.h"
#include "graph/ops/image/window.h"

namespace upflow::ops {

struct GridSample {
  enum class Mode : uint8_t { kLinear, kNearest, kCubic };
  enum class Padding : uint8_t { kZeros, kBorder, kReflection };

  Mode mode;
  Padding padding;
  bool align_corners;

  static Result<GridSample> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  double Flops(const Work& work) const;
};

struct AffineGrid {
  bool align_corners;

  static Result<AffineGrid> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

struct RoiAlign {
  int64_t height;
  int64_t width;
  int64_t sampling_ratio;  // 0 for about one sample per pixel.
  float spatial_scale;
  bool takes_maximum;
  bool half_pixel;

  static Result<RoiAlign> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  double Flops(const Work& work) const;
};

struct MaxRoiPool {
  Extents pooled_shape;
  float spatial_scale;

  static Result<MaxRoiPool> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  double Flops(const Work& work) const;
};

struct DeformConv {
  Conv conv;
  int64_t offset_groups;

  static Result<DeformConv> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  double Flops(const Work& work) const;
  void Decompose(Builder& b) const;
};

struct Col2Im {
  Window window;  // Input 2 completes it.

  static Result<Col2Im> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

}  // namespace upflow::ops
