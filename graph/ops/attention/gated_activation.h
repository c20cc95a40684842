#pragma once

#include <cstdint>

#include "graph/ops/definition.h"

namespace upflow::ops {

// upflow.GatedActivation(gate, up) = activation(gate) * up, as in SwiGLU and GeGLU. The two have one shape.
struct GatedActivation {
  enum class Activation : uint8_t { kSilu, kGelu, kGeluTanh };
  Activation activation;

  static Result<GatedActivation> Parse(AttributeReader& read);
  Attributes ToAttributes() const;
  Result<Types> Infer(const InferContext& context) const;
  void Decompose(Builder& b) const;
};

}  // namespace upflow::ops
