#pragma once

#include "backends/ascend/program/program.h"
#include "graph/ops/attention/attention.h"

namespace upflow::ascend {

// The inputs of upflow.Attention, with heads before tokens. The lengths are not checked.
struct AttentionOperands {
  Array query, key, value, bias, mask, starts, lengths, sinks;
};

struct AttentionResults {
  Array result;  // [B, H, S, E]
  Array scores;  // If they were asked for.
};

AttentionResults Attention(const ops::Attention& op, const AttentionOperands& operands, bool wants_scores);

}  // namespace upflow::ascend
