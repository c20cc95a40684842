#pragma once

#include <cstdint>
#include <string_view>

#include "graph/ops/quantized/operands.h"

namespace upflow::ops {

// QuantizedConcat(y_scale, y_zero, x0, x0_scale, x0_zero, x1, ...), with one scale for each part.
struct QuantizedConcat {
  static constexpr std::string_view kName = "QuantizedConcat";
  enum Input : uint8_t { kResultScale = 0, kFirstPart = 2 };

  int64_t axis;

  static Result<QuantizedConcat> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  void Decompose(Builder& b) const;
};

}  // namespace upflow::ops
