#pragma once

#include <string_view>

#include "graph/ops/quantized/operands.h"

namespace upflow::ops {

// QuantizedAdd and QuantizedMul(a, a_scale, [a_zero], b, b_scale, [b_zero], y_scale, y_zero). The operands broadcast,
// and each has one scale.
struct QuantizedBinary {
  static constexpr std::string_view kAdd = "QuantizedAdd";
  static constexpr std::string_view kMul = "QuantizedMul";
  enum Input : uint8_t { kA = 0, kB = 3, kResultScale = 6 };

  bool multiplies;
  Rounding rounding;

  static Result<QuantizedBinary> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  void Decompose(Builder& b) const;
};

}  // namespace upflow::ops
