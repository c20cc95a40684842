#pragma once

// Operators that read or rename extents, and move no element.

#include <cstdint>

#include "graph/ops/definition.h"

namespace upflow::ops {

// ONNX's Shape.
struct ShapeQuery {
  int64_t start;
  int64_t end;

  static Result<ShapeQuery> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  // The first axis that it gives.
  int64_t FirstAxis(int64_t rank) const;
};

}  // namespace upflow::ops
