#pragma once

// Weights of a few bits each, with a scale and a zero point for each block of them down a column. They lie in panels,
// where a 32-bit word holds neighbours of one column. So each field of a vector of words is part of a row of B.
//
// The products here, in block_bytes.h and in block_tiles.h leave plain sums in scratch memory, for BlockEpilogueCode.

#include <cstdint>
#include <string_view>

#include "backends/cpu/compiler/tuned/epilogue.h"

namespace upflow::cpu {

class Builder;

struct BlockFormat {
  int vectors;  // Across a panel.
  int bits;
  int64_t block_words;
  bool has_zero_points;  // Else they are half the range.
  // A panel of scales or zero points is then a float32 power of two for each column, and float16 multiples of that.
  bool has_half_scales;

  int fields() const { return 32 / bits; }
  int64_t block_size() const { return block_words * fields(); }
  int default_zero_point() const { return 1 << (bits - 1); }
  // What the scales or the zero points of one column take.
  auto ScaleBytes(const auto& blocks) const { return has_half_scales ? blocks * 2 + 4 : blocks * 4; }
  void Fields(auto& visit) { visit(vectors, bits, block_words, has_zero_points, has_half_scales); }
};

// Each starts at the first panel that a call reads.
struct BlockPanels {
  const void* words;        // [panels][blocks * block_words][vectors * lanes]
  const void* scales;       // [panels][blocks][vectors * lanes]
  const void* zero_points;  // Likewise.
  int64_t blocks;
};

// For the rows from `begin` to `end` of A, which go to the first rows of the sums.
struct BlockProductArguments {
  const void* a;  // In the form that the code reads.
  int64_t rows;   // All that A has.
  int64_t depth;
  BlockPanels b;
  int64_t panels;
  float* sums;
  int64_t sum_stride;
  void* scratch;
};

// For code that brings the rows from `begin` to `end` of A into a narrower form.
struct BlockRoundingArguments {
  const float* a;
  int64_t rows;
  int64_t depth;
  void* rounded;
};

// A single row of floats, padded to whole blocks, straight from the words. It scales each block's sum rather than each
// weight.
struct BlockRowCode {
  static constexpr std::string_view kFamily = "block-row";
  BlockFormat format;
  void Fields(auto& visit) { visit(format); }
};

// Expands the first panel's rows of words from `begin` to `end` into a panel of floats in the scratch memory, for the
// matrix kernel.
struct BlockExpansionCode {
  static constexpr std::string_view kFamily = "block-expansion";
  BlockFormat format;
  void Fields(auto& visit) { visit(format); }
};

// Stores epilogue(sums), times the factors if it is gated, for the rows from `begin` to `end`.
struct BlockEpilogueCode {
  static constexpr std::string_view kFamily = "block-epilogue";
  Activation activation;
  bool is_gated;
  void Fields(auto& visit) { visit(activation, is_gated); }
};

struct BlockEpilogueArguments {
  const float* sums;  // These two have whole vectors.
  const float* factors;
  int64_t sum_stride;
  int64_t columns;
  EpilogueArguments epilogue;
};

void Generate(Builder& b, const BlockRowCode& code);
void Generate(Builder& b, const BlockExpansionCode& code);
void Generate(Builder& b, const BlockEpilogueCode& code);

}  // namespace upflow::cpu
