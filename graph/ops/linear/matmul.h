#pragma once

#include <cstdint>

#include "graph/ops/definition.h"

namespace upflow::ops {

// alpha * A B + beta * C, where C broadcasts to the result.
struct Gemm {
  float alpha;
  float beta;
  bool transpose_a;
  bool transpose_b;

  static Result<Gemm> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  double Flops(const Work& work) const;
};

// A MatMul as [batch..., m, k] times [batch..., k, n]. An operand of rank 1 has an m or n of 1.
struct MatMulGeometry {
  Extents batch;
  Extents a_strides;  // In elements, for each axis of `batch`; 0 where the operand is repeated.
  Extents b_strides;
  int64_t m;
  int64_t k;
  int64_t n;

  // For extents that the rule has accepted.
  static MatMulGeometry Of(ExtentsView a, ExtentsView b);
};

// The result's shape for inputs `a` and `b`, for the rules of MatMul and of operators like it. Nothing if a rank is
// unknown. Element types are the caller's business.
Result<std::optional<Shape>> MatMulShape(const InferContext& context, size_t a, size_t b);
// Of MatMul, and of any operator like it whose left operand is input 0.
double MatMulFlops(const Work& work);

}  // namespace upflow::ops
