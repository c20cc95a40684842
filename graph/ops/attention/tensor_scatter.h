#pragma once

#include <cstddef>
#include <cstdint>

#include "graph/ops/definition.h"

namespace upflow::ops {

// ONNX TensorScatter(cache, update, [write_indices]) writes new tokens into a cache, each item's from its own index.
struct TensorScatter {
  int64_t axis;
  bool is_circular;

  static Result<TensorScatter> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;

  // For a node that has passed the rule.
  size_t AxisIn(size_t rank) const { return axis < 0 ? axis + rank : axis; }
  Status CheckStart(int64_t item, int64_t start, int64_t length, int64_t capacity) const;
};

}  // namespace upflow::ops
