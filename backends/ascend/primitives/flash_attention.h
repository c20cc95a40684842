#pragma once

// CANN's fused attention, whose call differs by chip and by the number of queries.

#include "backends/ascend/program/program.h"

namespace upflow::ascend {

// Heads come before tokens, in views of any strides.
struct FlashOperands {
  Array query, key, value;
  double scale;
  bool result_heads_inner;  // How the result had best lie in memory.
  // The others are optional.
  Array shift;   // Added to the scores.
  Array hidden;  // True where a query does not see a key. The same for all heads.
  // Of each item's keys; the rest are never read. The program's updates replace them.
  Extents lengths;
};

// `is_masked` says that there will be a shift or hidden keys.
bool HasFlashAttention(const Array& query, const Array& key, const Array& value, bool is_masked);

// A query that sees nothing gets zeros, unless it is the only one and its item's length is not 0.
Array FlashAttention(const FlashOperands& in);

}  // namespace upflow::ascend
