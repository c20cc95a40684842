#pragma once

#include <cstdint>
#include <string_view>

#include "graph/ops/attribute_reader.h"
#include "graph/ops/builder.h"
#include "graph/ops/rule.h"

namespace upflow::ops {

// upflow.ResidualNorm(x, residual, scale, [bias], [sum_bias]) -> (y, [sum]):
//
//   sum = x + residual + sum_bias
//   y = Normalize(sum) * scale + bias, along the last axis
//
// `x` and `residual` broadcast. The parameters have one element for each of a row's, and all operands have one type.
struct ResidualNorm {
  static constexpr std::string_view kName = "ResidualNorm";
  enum Input : uint8_t { kData, kResidual, kScale, kBias, kSumBias };
  enum Output : uint8_t { kResult, kSum };

  float epsilon;
  bool centers;  // A layer normalisation. Otherwise an RMS one, which has no bias.
  // The model spelled an Add, so a device may round the sum to 16 bits before it goes on. Otherwise that must not
  // overflow.
  bool may_round_sum;

  static Result<ResidualNorm> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  void Decompose(Builder& b) const;
};

}  // namespace upflow::ops
