#pragma once

#include "graph/ops/definition.h"

namespace upflow::ops {

// The coefficients of an activation, with ONNX's defaults; 0 where it has none. `beta` also stands for Selu's gamma.
// Shrink's lambd and bias are `alpha` and `beta`.
struct Activation {
  float alpha;
  float beta;
  bool tanh_approximation;  // Of Gelu.

  static Result<Activation> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

}  // namespace upflow::ops
