#pragma once

// The matrix micro-kernel behind MatMul, Gemm, Conv and attention: epilogue(A B) for the rows from `begin` to `end`.
// Every extent is an argument, so a model needs only a few versions of it.

#include <algorithm>
#include <cstdint>
#include <string_view>

#include "backends/cpu/compiler/scalar.h"
#include "backends/cpu/compiler/target.h"
#include "backends/cpu/compiler/tuned/balance.h"
#include "backends/cpu/compiler/tuned/epilogue.h"

namespace upflow::cpu {

class Builder;

// What the elements of A and B are.
enum class Terms : uint8_t {
  kPlain,
  kPairs,     // Each is two bfloat16 terms of the sum, in the room of a float.
  kBalanced,  // See balance.h.
};

struct MatrixCode {
  static constexpr std::string_view kFamily = "matrix";
  int vectors;  // Across a panel of B.
  Activation activation;
  Scalar b = Scalar::kF32;
  Terms terms = Terms::kPlain;
  int a_step = 1;         // The one that the loop is unrolled for.
  bool has_runs = false;  // Sums each run of a tap's terms apart, and then adds the runs up.
  void Fields(auto& visit) { visit(vectors, activation, b, terms, a_step, has_runs); }
};

// The rows whose sums fit in registers beside one row of a panel and one element of A. Each also takes an address
// register, which sets the upper limit.
inline int TileRows(const Target& target, int vectors, Terms terms = Terms::kPlain) {
  if (terms == Terms::kBalanced) return kBalancedRows;
  const int temporaries = target.has_fma() ? 1 : 2;
  return std::min((target.vector_registers - vectors - temporaries) / vectors, 8);
}

inline constexpr int64_t kOnlyTap[] = {0};

// A is read where it lies. A row of it is `taps` runs of `depth` elements, which lets it be a convolution's window:
//   A[row, tap * depth + k] = a[start of row + tap_offsets[tap] + k * a_step]
// B is packed in panels, each [taps * depth][vectors * lanes], the last one padded. Its elements may be 16-bit floats.
// Offsets and strides count elements.
struct MatrixArguments {
  const float* a = nullptr;
  int64_t a_stride = 0;                  // A row starts at row * a_stride,
  const int64_t* row_offsets = nullptr;  // or, if this is set, at row_offsets[row].
  const int64_t* tap_offsets = kOnlyTap;
  int64_t taps = 1;
  int64_t depth = 0;
  int64_t a_step = 1;
  int64_t run = 0;  // Its length in terms, for code that `has_runs`.

  const float* b = nullptr;
  int64_t panel_stride = 0;
  int64_t columns = 0;
  // While it works on one panel, the kernel fetches the next, this many bytes for each row of B that a tile reads.
  int64_t prefetch_step = 0;
  const float* after_last_panel = nullptr;

  // For balanced terms.
  const GroupBalance* group_balances = nullptr;
  const PanelBalance* panel_balances = nullptr;
  float cross_term_factor = -1;  // Zero after the first pass over a sum.

  EpilogueArguments epilogue;
};

// The same product for a single row with a single tap, where all the time goes into fetching B. It reads kRowStreams
// panels at once, since a core gets more from memory through several streams than through one.
struct MatrixRowCode {
  static constexpr std::string_view kFamily = "matrix-row";
  int vectors;
  Activation activation;
  Scalar b = Scalar::kF32;
  Terms terms = Terms::kPlain;
  void Fields(auto& visit) { visit(vectors, activation, b, terms); }
};

inline constexpr int kRowStreams = 4;

// The product of pairs on a target that `has_tiles`. A has one tap and no table, the depth is whole tiles, and A has
// room for whole tiles of rows.
struct MatrixTilesCode {
  static constexpr std::string_view kFamily = "matrix-tiles";
  static constexpr int kBlock = 32;  // The width of a panel, and the rows that are summed at once.
  Activation activation;
  void Fields(auto& visit) { visit(activation); }
};

// Rounds the rows of A to bfloat16, tap after tap, with zeros up to a multiple of 32 terms. It may write 32 more.
struct RoundRowsCode {
  static constexpr std::string_view kFamily = "round-rows";
  void Fields(auto& /*visit*/) {}
};

struct CopyRowsArguments {
  MatrixArguments matrix;  // With an `a_step` of 1.
  float* copy;             // For the row `begin`.
  int64_t stride;
  const float* term_scales;  // For BalanceRowsCode.
};

// Where a row of A starts, for a kernel whose arguments start with MatrixArguments.
Pointer StartOfRow(Builder& b, const Value& row);

void Generate(Builder& b, const MatrixTilesCode& code);
void Generate(Builder& b, const RoundRowsCode& code);
void Generate(Builder& b, const MatrixCode& code);
void Generate(Builder& b, const MatrixRowCode& code);

}  // namespace upflow::cpu
