#pragma once

#include <cstdint>
#include <string_view>

#include "graph/ops/quantized/operands.h"

namespace upflow::ops {

// QuantizedPool(x, x_scale, [x_zero], y_scale, y_zero), with one scale for x. The attribute "pool" names ONNX's
// operator.
struct QuantizedPool {
  static constexpr std::string_view kName = "QuantizedPool";
  enum Input : uint8_t { kData = 0, kResultScale = 3 };
  enum class Kind : uint8_t { kAverage, kGlobalAverage, kMax };

  Kind kind;
  Builder::Settings window;  // The attributes of that operator.
  Rounding rounding;

  static Result<QuantizedPool> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  double Flops(const Work& work) const;
  void Decompose(Builder& b) const;
};

}  // namespace upflow::ops
