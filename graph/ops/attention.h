#pragma once

#include "graph/base/status.h"
#include "graph/ir/attributes.h"

namespace upflow::ops {

// upflow.ScaledDotProductAttention(query, key, value, [mask]) = Softmax(scale * query key^T + mask) value.
// The passes make it from the spelled-out forms, and absorb the Transposes around them.
//
// Operands have rank 4 and one float type: query [B, H, M, D], key [B, H, N, D], value [B, H, N, E], result
// [B, H, M, E]. B may broadcast between them. The mask is added, and broadcasts to [B, H, M, N].
struct ScaledDotProductAttention {
  float scale;
  // The attribute "heads_inner" has one flag for each of these. A set flag means that the tensor's axes 1 and 2 are
  // swapped, as in [B, M, H, D], which is what a projection yields without a Transpose.
  bool query_heads_inner;
  bool key_heads_inner;
  bool value_heads_inner;
  bool result_heads_inner;
  // Probabilities that would be NaN, as in a row that is masked wholly with -infinity, are zero.
  bool nan_to_zero;

  static Result<ScaledDotProductAttention> Parse(const Attributes& attributes);
};

}  // namespace upflow::ops
