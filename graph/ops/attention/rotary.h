#pragma once

#include "graph/ops/definition.h"

namespace upflow::ops {

// upflow.Rotary(x, cos, sin) turns pairs of elements of each head: (a, b) becomes (a cos - b sin, b cos + a sin).
// `x` has rank 4, with heads and tokens in either order. The tables broadcast to it in all but the last axis, whose
// extent says how much of a head is turned. The rest stays.
struct Rotary {
  bool interleaved = false;  // Pairs are neighbours, rather than one element from each half of what is turned.
  bool full_tables = false;  // They have an entry for each element that is turned, rather than for each pair.

  static Result<Rotary> Parse(AttributeReader& read);
  Attributes ToAttributes() const;
  Result<Types> Infer(const InferContext& context) const;
  double Flops(const Work& work) const { return 3 * work.results(); }
  void Decompose(Builder& b) const;

  Expr Write(Builder& b, Expr x, Expr cos, Expr sin) const;
};

Status RequireRotatable(const Dim& turned, const Dim& head_size);

}  // namespace upflow::ops
