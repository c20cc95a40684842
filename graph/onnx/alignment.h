#pragma once

// The scores of Whisper's cross attention, which tell when each word was said. R is the rows of a beam search, and P
// the heads whose scores are kept.

#include <cstdint>
#include <span>

#include "graph/onnx/token_choice.h"

namespace upflow::onnx {

struct Alignment {
  ops::Expr heads;   // [P, 2]: a layer and one of its heads.
  ops::Expr scores;  // [steps, R, P, frames]

  // `given_heads` is optional, and all are kept without it. `keys` is a layer's, [R, heads, frames, size].
  void Start(ops::Builder& b, ops::Expr given_heads, int64_t layers, ops::Expr keys, Candidates& found);
  // Each of `layers` is [R, heads, tokens, frames]. It comes before the step's choice of tokens.
  void Record(ops::Builder& b, std::span<const ops::Expr> layers, Candidates& found);
  // [B, N, P, steps, frames], for N of each item's `ended_sources`. Zeros follow a sequence's end.
  ops::Expr Of(ops::Builder& b, ops::Expr sources) const;
};

}  // namespace upflow::onnx
