#pragma once

// How a search chooses tokens. B is its items, K the beams of each, and R = B * K its rows.

#include <cstdint>
#include <vector>

#include "graph/ops/builder.h"

namespace upflow::onnx {

// What a search has found so far.
struct Candidates {
  ops::Expr tokens;   // [R, length], with the prompt.
  ops::Expr is_done;  // [B, 1]
  // The rest are for beams.
  ops::Expr sums;           // [B, K]: the logarithm of each row's probability.
  ops::Expr ended_tokens;   // [B, K, max_length]: the best sequences that have ended, the best first.
  ops::Expr ended_scores;   // [B, K], with -infinity where there is none yet.
  ops::Expr history;        // Optional, [steps, B, K, vocabulary]: the sums that each token would have led to.
  ops::Expr sources;        // Optional, [R, steps]: in which row each of its steps was made.
  ops::Expr ended_sources;  // [B, K, max_length], with -1 after the end.

  std::vector<ops::Expr*> Values() {
    return {&tokens, &is_done, &sums, &ended_tokens, &ended_scores, &history, &sources, &ended_sources};
  }
};

struct TokenChoice {
  enum class Method : uint8_t { kGreedy, kSampling, kBeams };

  Method method = Method::kGreedy;
  int64_t end_token = 0;
  int64_t pad_token = 0;
  // Sampling draws from the likeliest tokens, until they have this much probability and are this many.
  float kept_probability = 0;
  int64_t fewest_kept = 0;
  float dropped_score = 0;
  ops::Expr seed;
  // Beams.
  bool stops_early = false;  // Once K sequences have ended, even if better ones might follow.
  ops::Expr length_penalty;

  // Appends a token to each row, given `scores` [R, vocabulary]. With beams, it gives the earlier row that each row
  // continues.
  ops::Expr Extend(ops::Builder& b, ops::Expr scores, Candidates& found) const;
  // Ends the beams of the items that are not done.
  void EndBeams(ops::Builder& b, Candidates& found) const;
};

}  // namespace upflow::onnx
