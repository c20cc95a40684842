#pragma once

// Operators that make a tensor from a few numbers.

#include <cstdint>

#include "graph/ops/definition.h"

namespace upflow::ops {

struct ConstantOfShape {
  Tensor value;  // One element.

  static Result<ConstantOfShape> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

struct EyeLike {
  int64_t diagonal;  // A one's column less its row.
  DType dtype;       // Undefined for that of the input.

  static Result<EyeLike> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  void Decompose(Builder& b) const;
};

}  // namespace upflow::ops
