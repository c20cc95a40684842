#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "graph/ops/attribute_reader.h"
#include "graph/ops/builder.h"
#include "graph/ops/rule.h"

namespace upflow::ops {

// upflow.Experts(x, choices, gates, up..., down...) is a mixture of experts after its routing:
//
//   y[t] = the sum over j of gates[t, j] * Down_e(Activation(Up_e(x[t]))), where e = choices[t, j]
//
// `x` is [tokens, width]. Each of the two layers is four inputs: weights [experts, N, K], [scales], [zero_points] and
// [bias] [experts, N]. With scales, which like the zero points are [experts, N, blocks] in the type of `x`, the weights
// are packed into bytes as for BlockQuantizedMatMul, and their extent says how many bits each has.
struct Experts {
  static constexpr std::string_view kName = "Experts";
  enum Input : uint8_t { kData, kChoices, kGates, kUp = 3, kDown = 7 };
  enum LayerInput : uint8_t { kWeights, kScales, kZeroPoints, kBias };
  // SwiGLU takes pairs (g, v) of neighbours to g * Sigmoid(alpha * g) * (v + beta), after it has clipped g from above
  // and v on both sides to `limit`.
  enum class Activation : uint8_t { kRelu, kGeluTanh, kSilu, kIdentity, kSwiGlu };

  Activation activation;
  float alpha;
  float beta;
  float limit;

  static Result<Experts> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  double Flops(const Work& work) const;
  void Decompose(Builder& b) const;
};

}  // namespace upflow::ops
