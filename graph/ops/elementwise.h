#pragma once

#include <optional>

#include "graph/base/status.h"
#include "graph/ir/graph.h"

namespace upflow::ops {

// The coefficients of an activation, with ONNX's defaults; 0 where it has none. `beta` also stands for Selu's gamma.
// Shrink's lambd and bias are `alpha` and `beta`.
struct Activation {
  float alpha;
  float beta;
  bool tanh_approximation;  // Of Gelu.

  static Result<Activation> Parse(const Node& node);
};

// Min(Max(x, min), max), so `max` wins where the bounds cross. NaN passes through.
struct Clip {
  // Each is one element of the data's type, or nothing for no bound.
  std::optional<Tensor> min;
  std::optional<Tensor> max;

  // `min` and `max` are the values of inputs 1 and 2, or null if the node lacks them, as it does before opset 11.
  static Result<Clip> Parse(const Node& node, DType dtype, const Tensor* min, const Tensor* max);
};

}  // namespace upflow::ops
