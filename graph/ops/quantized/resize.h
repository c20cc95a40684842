#pragma once

#include <cstdint>
#include <string_view>

#include "graph/ops/quantized/operands.h"

namespace upflow::ops {

// QuantizedResize(x, x_scale, [x_zero], y_scale, y_zero, [roi], [scales], [sizes]), with one scale for x.
struct QuantizedResize {
  static constexpr std::string_view kName = "QuantizedResize";
  enum Input : uint8_t { kData = 0, kResultScale = 3, kRegion = 5, kScales, kSizes };

  Builder::Settings sampling;  // The attributes of Resize.

  static Result<QuantizedResize> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  void Decompose(Builder& b) const;
};

}  // namespace upflow::ops
