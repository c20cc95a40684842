#pragma once

// The kernels for 8-bit operands. A product's sums are exact: each 32-bit lane adds up a group of products at a time,
// of four bytes or of two 16-bit numbers. A is first staged in that form, and B is packed in it.

#include <cstdint>
#include <string_view>

#include "backends/cpu/compiler/quantized/program.h"
#include "backends/cpu/compiler/target.h"

namespace upflow::cpu {

class Builder;

inline int GroupSize(const Target& target) { return target.has_byte_dot ? 4 : 2; }
// Staged bytes are unsigned, unless the target's instruction wants them signed. Staged 16-bit numbers are 0 to 255.
inline bool StagesSigned(const Target& target, int group) { return group == 4 && target.byte_dot_is_signed(); }

// Runs a program without sums.
struct ByteMapCode {
  static constexpr std::string_view kFamily = "byte-map";
  Program program;
  PanelShape panel;
  void Fields(auto& visit) { visit(program, panel); }
};

// Stages the pixels from `begin` to `end`, each `length` bytes. With planes, a pixel is one byte of each, they lie
// `source_stride` apart, and the staged pixels follow each other closely.
struct StageBytesCode {
  static constexpr std::string_view kFamily = "stage-bytes";
  int planes = 0;
  void Fields(auto& visit) { visit(planes); }
};

struct StageBytesArguments {
  const uint8_t* source;
  int64_t source_stride;
  uint8_t* staged;
  int64_t staged_stride;  // In elements.
  int64_t length;
  int32_t flip;  // The bits to flip in each byte.
};

// The rows of a staged A. Each is a window of several runs. Offsets count bytes.
struct StagedRows {
  const uint8_t* data;
  const int64_t* row_offsets;  // With kSpareRows more than there are rows.
  const int64_t* run_offsets;
  int64_t runs;
  int64_t run_groups;  // See PaddedRun(). What follows a run in memory is read too, and meets zeros in B.
};

inline constexpr int64_t kSpareRows = 16;

// For a target with tiles, which rows go in which. The rows of a tile lie evenly apart, so some may belong to no
// window, or lie beyond the last.
struct RowTiles {
  int64_t rows;  // Of a tile.
  int64_t row_stride;
  const int64_t* first_rows;  // By tile, and then two beyond all rows.
  const uint8_t* slots;       // By row: its place in its tile, plus 16 if that has an odd number.
};

// The elements that the product takes a run to have.
inline int64_t PaddedRun(const Target& target, int64_t run) {
  const int64_t unit = target.has_tiles && run > 64 ? 64 : 4;
  return (run + unit - 1) / unit * unit;
}

// Gives SumArguments::row_sums.
struct RowSumsCode {
  static constexpr std::string_view kFamily = "byte-row-sums";
  void Fields(auto& /*visit*/) {}
};

struct RowSumsArguments {
  StagedRows a;
  int64_t run;
  int32_t zero_point;
  int32_t* sums;
};

// Winograd's F(4, 3) along the lines, which halves the products of a kernel three wide. Six pixels become six phases,
// and the six sums of those become four results. In integers this is exact: the weights are taken 24 times, so they and
// the phases fit 16 bits, and though the sums wrap around, 8 times a result does not.
inline constexpr int kWinogradOutputs = 4;
inline constexpr int kWinogradPhases = 6;
inline constexpr int kFewestWinogradChannels = 16;
inline constexpr int64_t kMostWinogradTerms = INT32_MAX / (8 * UINT8_MAX * -INT8_MIN);

// Transforms the windows from `begin` to `end` of a staged line, into [windows][phases][channels].
struct WinogradLineCode {
  static constexpr std::string_view kFamily = "byte-winograd-line";
  void Fields(auto& /*visit*/) {}
};

struct WinogradLineArguments {
  uint8_t* pixels;
  uint8_t* phases;
  int64_t channels;
};

// Computes the rows up to `end`; `begin` is 0.
struct ByteMatrixCode {
  static constexpr std::string_view kFamily = "byte-matrix";
  Program program;
  PanelShape panel;
  bool is_winograd;  // Then a row of A is a window, its runs go phase by phase, and B is int16.
  void Fields(auto& visit) { visit(program, panel, is_winograd); }
};

inline int MostMatrixVectors(const Target& target) { return target.vector_registers / 8; }
inline int MatrixTileRows(const Target& target) { return target.has_tiles ? 32 : 6; }

// B is in strips, each a vector of columns wide: their int32 sums, and then [runs][run_groups][columns][GroupSize()]
// signed bytes.
struct ByteMatrixArguments {
  ProgramArguments program;
  StagedRows a;
  RowTiles tiles;
  const int8_t* b;  // From the call's first column on.
  int64_t strip_bytes;
  int64_t prefetch_bytes;  // How much of the next panel to fetch for each group of terms and tile of rows.
  int16_t* wide_panel;     // For groups of two, room for a panel in 16 bits.
  // For Winograd's method: the first result of each window and one more, and the number of results.
  const int64_t* first_pixels;
  int64_t pixels;
};

// Puts byte i of each of several lines together in lane i, for i from `begin` to `end`.
struct InterleaveLinesCode {
  static constexpr std::string_view kFamily = "interleave-lines";
  int group;
  int lines;   // The rest of the group is zero.
  bool flips;  // The sign bits.
  void Fields(auto& visit) { visit(group, lines, flips); }
};

struct InterleaveLinesArguments {
  const uint8_t* lines[4];
  uint32_t* groups;
};

// The pixels of one line of a depthwise convolution. A tap here is a group of vertical neighbours.
struct ByteDepthwiseCode {
  static constexpr std::string_view kFamily = "byte-depthwise";
  Program program;
  PanelShape panel;
  int group;
  int unrolled_taps;  // All, or 0.
  void Fields(auto& visit) { visit(program, panel, group, unrolled_taps); }
};

// For each vector of channels, the weights are their int32 sums and then a vector of groups for each tap.
struct ByteDepthwiseArguments {
  ProgramArguments program;
  const uint32_t* groups;  // Offsets count these.
  int64_t pixel_stride;
  const int64_t* tap_offsets;
  int64_t taps;
  const int32_t* weights;
};

void Generate(Builder& b, const ByteMapCode& code);
void Generate(Builder& b, const StageBytesCode& code);
void Generate(Builder& b, const RowSumsCode& code);
void Generate(Builder& b, const WinogradLineCode& code);
void Generate(Builder& b, const ByteMatrixCode& code);
void Generate(Builder& b, const InterleaveLinesCode& code);
void Generate(Builder& b, const ByteDepthwiseCode& code);

}  // namespace upflow::cpu
