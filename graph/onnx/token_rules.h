#pragma once

// What a search does to the scores of the next token before it chooses. R is its rows: each item's beams, in a row.

#include <cstdint>
#include <vector>

#include "graph/ops/builder.h"

namespace upflow::onnx {

// Whisper's special tokens. All from `first_timestamp` on are timestamps.
struct WhisperTokens {
  int64_t start, translate, transcribe, start_of_lm, no_timestamps, first_timestamp;
};

struct TokenRules {
  int64_t end_token = 0;
  int64_t unrepeated_size = 0;  // If positive, no run of this many tokens may come twice.
  WhisperTokens whisper{};
  ops::Expr prompt_length;
  // The rest are optional, and have one element unless a shape is given.
  ops::Expr repetition_penalty;
  ops::Expr is_allowed;        // [vocabulary]
  ops::Expr is_allowed_first;  // [R, vocabulary]
  ops::Expr min_length;
  ops::Expr temperature;
  ops::Expr presence_penalties;  // [R, vocabulary]
  ops::Expr has_timestamps;
  ops::Expr forced_tokens;  // [R, any]: those that follow the prompt. One outside the vocabulary forces nothing.

  std::vector<ops::Expr*> Values();
  // `scores` is [R, vocabulary], and `tokens` [R, length].
  ops::Expr Apply(ops::Builder& b, ops::Expr scores, ops::Expr tokens) const;
};

}  // namespace upflow::onnx
