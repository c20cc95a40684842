#pragma once

// Products of two quantised operands. The inputs of both operators are those of QLinearConv:
//
//   a, a_scale, [a_zero], b, b_scale, [b_zero], [y_scale, y_zero], [bias]
//
// Without y_scale the result is real, in the type of the scales. A float bias is added to the scaled product, and an
// int32 one to the sums.

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "graph/ops/quantized/operands.h"

namespace upflow::ops {

struct QuantizedProduct {
  enum Input : uint8_t { kA, kAScale, kAZero, kB, kBScale, kBZero, kResultScale, kResultZero, kBias };
  static constexpr std::string_view kExactSums = "exact_sums";

  // The sums are those of int32, and the operands are bytes. Otherwise the model spelled a float product between
  // conversions, and a device may compute it either way.
  bool exact_sums;
};

// With exact sums the scales broadcast to the result, and the zero points are those of MatMulInteger. Otherwise `a` has
// one scale, and `b` one or one for each column.
struct QuantizedMatMul : QuantizedProduct {
  static constexpr std::string_view kName = "QuantizedMatMul";

  static Result<QuantizedMatMul> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  double Flops(const Work& work) const;
  void Decompose(Builder& b) const;
};

// `a` has one scale, and the weights one or one for each filter. Exact sums need a quantised result.
struct QuantizedConv : QuantizedProduct {
  static constexpr std::string_view kName = "QuantizedConv";

  Builder::Settings geometry;  // The attributes of Conv.

  static Result<QuantizedConv> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  double Flops(const Work& work) const;
  void Decompose(Builder& b) const;
};

}  // namespace upflow::ops
