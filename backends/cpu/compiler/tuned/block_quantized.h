#pragma once

// Weights of a few bits each, with a scale and a zero point for each block of them down a column. They lie in panels,
// where a 32-bit word holds neighbours of one column. So each field of a vector of words is part of a row of B.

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

  int fields() const { return 32 / bits; }
  void Fields(auto& visit) { visit(vectors, bits, block_words, has_zero_points); }
};

// Each starts at the first panel that a call reads.
struct BlockPanels {
  const uint32_t* words;     // [panels][blocks * block_words][vectors * lanes]
  const float* scales;       // [panels][blocks][vectors * lanes]
  const float* zero_points;  // Likewise.
};

// epilogue(a B) for a single row, straight from the words. It scales each block's sum rather than each weight.
struct BlockRowCode {
  static constexpr std::string_view kFamily = "block-row";
  BlockFormat format;
  Activation activation;
  void Fields(auto& visit) { visit(format, activation); }
};

struct BlockRowArguments {
  const float* a;  // Padded to whole blocks.
  BlockPanels b;
  int64_t blocks;
  int64_t columns;
  EpilogueArguments epilogue;
};

// Expands one panel's rows of words from `begin` to `end` into a panel of floats, for the matrix kernel.
struct BlockExpansionCode {
  static constexpr std::string_view kFamily = "block-expansion";
  BlockFormat format;
  void Fields(auto& visit) { visit(format); }
};

struct BlockExpansionArguments {
  BlockPanels b;
  float* floats;
};

void Generate(Builder& b, const BlockRowCode& code);
void Generate(Builder& b, const BlockExpansionCode& code);

}  // namespace upflow::cpu
