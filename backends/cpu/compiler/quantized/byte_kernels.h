#pragma once

// The kernels for 8-bit operands. A product's sums are exact: each 32-bit lane adds up a group of products at a time,
// of four bytes or of two 16-bit numbers. A is first staged in that form, and B is packed in it.

#include <array>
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
  int planes;
  int group;
  void Fields(auto& visit) { visit(planes, group); }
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
// and the six sums of those become four results. Across the lines as well, it halves them again. In integers this is
// exact: for each axis the weights are taken 24 times, so they and the phases fit 16 bits, and though the sums wrap
// around, 8 times a result does not, if A counts from its middle.
inline constexpr int kWinogradOutputs = 4;
inline constexpr int kWinogradPhases = 6;
inline int FewestWinogradChannels(const Target& target) { return target.isa == Isa::kAvx512 ? 32 : 16; }
inline int64_t MostWinogradTerms(int axes) { return (INT32_MAX >> 3 * axes) / (INT8_MIN * INT8_MIN); }

// Transforms the windows from `begin` to `end` of a staged line, into [windows][phases][channels]. Across the lines, a
// whole transformed line is one pixel.
struct WinogradLineCode {
  static constexpr std::string_view kFamily = "byte-winograd-line";
  void Fields(auto& /*visit*/) {}
};

struct WinogradLineArguments {
  uint8_t* pixels;
  uint8_t* phases;
  int64_t channels;
};

// Without a byte dot product, x86 can still multiply bytes twice as fast as 16-bit numbers, but adds neighbouring
// products in 16 bits. Those sums are exact whatever the weights, if the bytes of A in each total 255 at most; or, with
// A signed and B raised by 128, if neither the positive nor the negative ones pass a byte. Activations lie near their
// zero point, so most do. The few that are too large become 0, and are multiplied one by one as outliers.
inline bool MultipliesBytePairs(const Target& target) {
  return !target.has_byte_dot && (target.isa == Isa::kAvx2 || target.isa == Isa::kAvx512);
}

struct Outlier {
  int32_t weight;  // The offset of its first one in a strip of groups of four.
  uint32_t value;  // An int16 in the low half.
};

// A staged A as rows of bytes, of which each 16-bit sum takes one pair, or two pairs that lie four bytes apart.
struct NarrowRows {
  static constexpr int kUnit = 8;  // Of `length`.
  static constexpr int kRows = 3;  // That are summed together: half a tile, which leaves registers for two groups of B.
  // An outlier of each of those rows. A row that has fewer than the others gets zeros.
  using Round = std::array<Outlier, kRows>;

  int64_t pairs;  // 0 if the rows could not be narrowed.
  int32_t shift;  // Taken off each term. Unless it is 0, the terms are signed.
  uint8_t* data;
  int64_t length;
  int32_t* sums;  // Of each row's terms with its outliers, if they are signed.
  Round* rounds;
  int64_t* first_rounds;  // For each kRows rows, and one more.
};

// Writes the narrow rows from `begin` to `end` and their sums, with their outliers still in them and wrapped around.
// Gives each of their pairs a bit; of a sum with outliers, one at least is set.
struct NarrowRowsCode {
  static constexpr std::string_view kFamily = "byte-narrow-rows";
  static constexpr int kStep = 32;  // Both results are written in steps of so many terms.
  void Fields(auto& /*visit*/) {}
};

struct NarrowRowsArguments {
  StagedRows a;
  NarrowRows narrow;
  uint64_t* flags;
};

// Computes the rows up to `end`; `begin` is 0.
struct ByteMatrixCode {
  static constexpr std::string_view kFamily = "byte-matrix";
  enum class Method : uint8_t {
    kDirect,
    kWinogradLines,    // A row of A is a window, its runs go phase by phase, and B is int16.
    kWinogradSquares,  // The same for windows of four lines, with the vertical phases inside the others.
    kNarrowing,        // As kDirect, but from NarrowRows where a call has them.
  };
  Program program;
  PanelShape panel;
  Method method;
  void Fields(auto& visit) { visit(program, panel, method); }
};

inline int WinogradAxes(ByteMatrixCode::Method method) {
  using enum ByteMatrixCode::Method;
  return method == kWinogradSquares ? 2 : method == kWinogradLines ? 1 : 0;
}
inline int GroupSize(const Target& target, ByteMatrixCode::Method method) {
  return WinogradAxes(method) > 0 ? 2 : GroupSize(target);
}

inline constexpr int kWinogradSums = (kWinogradPhases - 1) * kWinogradOutputs + kWinogradPhases;

inline int MostMatrixVectors(const Target& target) { return target.vector_registers / 8; }
inline int MatrixTileRows(const Target& target) { return target.has_tiles ? 32 : 2 * NarrowRows::kRows; }

// B is in strips, each a vector of columns wide: their int32 sums, and then [runs][run_groups][columns][GroupSize()]
// signed bytes.
struct ByteMatrixArguments {
  ProgramArguments program;
  StagedRows a;
  RowTiles tiles;
  NarrowRows narrow;
  const int8_t* b;  // From the call's first column on.
  int64_t strip_bytes;
  int64_t prefetch_bytes;  // How much of the next panel to fetch for each group of terms and tile of rows.
  int16_t* wide_panel;     // For groups of two, room for a panel in 16 bits.
  // For Winograd's method: the results in a line and in all, and room for kWinogradSums tiles of sums.
  int64_t line_pixels;
  int64_t pixels;
  int32_t* phase_sums;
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

// The softmax of the rows from `begin` to `end`, from bytes to bytes.
struct ByteSoftmaxCode {
  static constexpr std::string_view kFamily = "byte-softmax";
  Scalar scores;
  Scalar result;
  bool has_mask;
  bool clears_nans;
  void Fields(auto& visit) { visit(scores, result, has_mask, clears_nans); }
};

struct ByteSoftmaxArguments {
  const uint8_t* scores;
  uint8_t* result;
  int64_t columns;
  const float* mask;  // Added to the real scores.
  int64_t mask_stride;
  float* powers;  // Room for a row in whole vectors.
  float scale;
  float zero_point;
  float result_scale;
  int32_t result_zero_point;
};

void Generate(Builder& b, const ByteMapCode& code);
void Generate(Builder& b, const ByteSoftmaxCode& code);
void Generate(Builder& b, const StageBytesCode& code);
void Generate(Builder& b, const RowSumsCode& code);
void Generate(Builder& b, const WinogradLineCode& code);
void Generate(Builder& b, const NarrowRowsCode& code);
void Generate(Builder& b, const ByteMatrixCode& code);
void Generate(Builder& b, const InterleaveLinesCode& code);
void Generate(Builder& b, const ByteDepthwiseCode& code);

}  // namespace upflow::cpu
