#pragma once

// Operators that keep some of their input, so that the data decides the size of the result.

#include <optional>

#include "graph/ops/definition.h"

namespace upflow::ops {

// Without an axis, it and Unique flatten the data.
struct Compress {
  std::optional<Axis> axis;

  static Result<Compress> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  void Decompose(Builder& b) const;
};

struct Unique {
  std::optional<Axis> axis;
  bool sorted;  // Otherwise in the order of first occurrence.

  static Result<Unique> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

struct NonMaxSuppression {
  bool has_centres_and_sizes;  // Otherwise a box is two opposite corners.

  static Result<NonMaxSuppression> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  double Flops(const Work& work) const;
};

}  // namespace upflow::ops
