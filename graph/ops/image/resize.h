#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "graph/ops/definition.h"

namespace upflow::ops {

// One axis of a Resize, for real extents.
struct ResizeAxis {
  int64_t input;
  int64_t output;
  double length;         // What `output` was before it was rounded: the scale is length / input.
  double roi_start = 0;  // Fractions of the input, for kCropAndResize.
  double roi_end = 1;

  // Such an axis is copied, whatever the mode.
  bool is_identity() const { return output == input && length == input && roi_start == 0 && roi_end == 1; }
};

// It is separable: each axis is resampled on its own.
struct Resize {
  enum Input : uint8_t { kData, kRoi, kScales, kSizes };
  enum class Mode : uint8_t { kNearest, kLinear, kCubic };
  enum class Coordinates : uint8_t {
    kHalfPixel,
    kHalfPixelSymmetric,
    kPytorchHalfPixel,
    kAlignCorners,
    kAsymmetric,
    kCropAndResize,
    kHalfPixelForNearest,
  };
  // The loader asks for the last in opsets before 11: floor where an axis grows, ceiling where it shrinks.
  static constexpr std::string_view kRoundByScale = "upflow.by_scale";
  enum class Rounding : uint8_t { kPreferFloor, kPreferCeil, kFloor, kCeil, kByScale };
  enum class AspectRatio : uint8_t { kStretch, kNotLarger, kNotSmaller };
  struct Tap {
    int64_t index;
    double weight;
  };

  Mode mode;
  Coordinates coordinates;
  Rounding rounding;
  AspectRatio aspect_ratio;
  bool antialias;
  bool exclude_outside;
  float cubic_coefficient;
  float extrapolation_value;
  Extents axes;  // Those that the entries of scales, sizes and roi belong to. Empty for all.

  static Result<Resize> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  double Flops(const Work& work) const;

  // One for each axis of the data. The tensors are those inputs' values, or null; an empty one counts as absent.
  Result<std::vector<ResizeAxis>> Resolve(ExtentsView dims, const Tensor* roi, const Tensor* scales,
                                          const Tensor* sizes) const;
  // Where an output position lies in the input.
  double Source(const ResizeAxis& axis, int64_t position) const;
  // The inputs whose weighted sum is that output, with indices in range: one for kNearest. None if the output is
  // `extrapolation_value`.
  std::vector<Tap> Taps(const ResizeAxis& axis, int64_t position) const;
};

// Keys's cubic convolution kernel with the coefficient `a`.
double CubicWeight(double distance, double a);

}  // namespace upflow::ops
