#pragma once

// Block-quantised weights against many rows on AMX, with both rounded to bfloat16. Bytes would be less exact, and also
// slower, since each block's sums would have to leave the tiles to be scaled. A panel must be two vectors wide, and a
// block whole steps.

#include <cstdint>
#include <string_view>

#include "backends/cpu/compiler/tuned/block_quantized.h"

namespace upflow::cpu {

// One step multiplies two tiles of A by two of B, each of which holds 16 rows or columns of this many terms.
inline constexpr int kStepTerms = 32;
inline constexpr int kStepRows = 32;
// The scratch memory holds up to this many steps of a panel, which stay in L1 while all rows go past them.
inline constexpr int kPassSteps = 18;

// The rounded A is [groups of kStepRows][steps][kStepRows][kStepTerms], padded with zeros.
struct TileRoundingCode {
  static constexpr std::string_view kFamily = "tile-rounding";
  void Fields(auto& /*visit*/) {}
};

// `begin` starts a group of rows, and the sums need room for whole groups.
struct TileProductCode {
  static constexpr std::string_view kFamily = "block-tiles";
  BlockFormat format;
  void Fields(auto& visit) { visit(format); }
};

void Generate(Builder& b, const TileRoundingCode& code);
void Generate(Builder& b, const TileProductCode& code);

}  // namespace upflow::cpu
