#pragma once

// Block-quantised weights against an A that is rounded to bytes, with a scale for each run of terms in a row. A run's
// sum is an exact integer. The weights must have half scales.

#include <cstdint>
#include <string_view>

#include "backends/cpu/compiler/target.h"
#include "backends/cpu/compiler/tuned/block_quantized.h"

namespace upflow::cpu {

// Elsewhere bytes are no faster than floats.
inline bool MultipliesBytes(const Target& target) {
  return target.has_byte_dot || target.isa == Isa::kAvx2 || target.isa == Isa::kAvx512;
}

// No run reaches into two blocks.
inline int RunTerms(const BlockFormat& format) { return format.block_size() % 32 == 0 ? 32 : 16; }
// The rounded A is [runs][rows] of records: the bytes, their scale, and what makes up for the weights' zero point.
inline int RecordBytes(const BlockFormat& format) { return RunTerms(format) + 8; }

struct ByteRoundingCode {
  static constexpr std::string_view kFamily = "byte-rounding";
  BlockFormat format;
  void Fields(auto& visit) { visit(format); }
};

// A single row keeps its sums in registers. For more, registers hold a run of the weights while all rows go past it,
// so their sums should fit in L1. Both give the same bits.
struct ByteProductCode {
  static constexpr std::string_view kFamily = "byte-product";
  BlockFormat format;
  bool is_single_row;
  void Fields(auto& visit) { visit(format, is_single_row); }
};

void Generate(Builder& b, const ByteRoundingCode& code);
void Generate(Builder& b, const ByteProductCode& code);

}  // namespace upflow::cpu
