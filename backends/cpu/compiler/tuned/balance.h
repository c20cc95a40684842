#pragma once

// Winograd's inner product (1968) trades a multiplication for two additions:
//
//   a0 b0 + a1 b1 = (a0 + b1)(a1 + b0) - a0 a1 - b0 b1
//
// The cross terms a0 a1 and b0 b1 are summed once for each row of A and each column of B. A core whose adders idle
// beside its multiply-add units gains by crossing some of the pairs so: here each pair of terms is crossed for one of
// a panel's two vectors. They take turns, so that neither's sums wait for two multiply-adds in every pair.
//
// Adding a to b keeps their digits only if they are of one size, so both are balanced first, by powers of two:
//
//   A[i, k] = row scale[i] * a[i, k] / term scale[k]        B[k, j] = term scale[k] * b[k, j] * column scale[j]
//
// The term scales have random signs, so that cross terms cancel even where all of A is positive.

#include <cstdint>
#include <span>
#include <string_view>

namespace upflow::cpu {

class Builder;
class Pointer;
class Value;
class Variable;
struct MatrixCode;

// A tile's sums, two rows of a panel and two elements of A fill the 16 registers of AVX2.
inline constexpr int kBalancedRows = 5;
inline constexpr int kBalancedVectors = 2;
inline constexpr int kBalancedLanes = 8;
inline constexpr int kBalancedWidth = kBalancedVectors * kBalancedLanes;
// The terms of one step. Each tap of a sum, and each pass over it, has whole steps.
inline constexpr int kBalancedTerms = 8;

inline constexpr int32_t kFloatExponentBits = 0x7f800000;

// Cross terms are about half the root of the depth. Far larger ones would swamp the result, and ask for plain sums.
inline constexpr float kMostCrossTermsPerRoot = 4;

struct alignas(64) GroupBalance {
  float scales[kBalancedRows];
  float cross_terms[kBalancedRows][kBalancedVectors];
  int32_t plain_rows;  // A bit for each row that is summed plainly.
};

struct PanelBalance {
  float scales[kBalancedWidth];
  float cross_terms[kBalancedWidth];
  int32_t is_plain;
  int32_t padding[kBalancedWidth - 1];  // To whole cache lines.
};

// Copies rows in groups of up to kBalancedRows: a GroupBalance, and then the terms as [step][row][kBalancedTerms]. It
// takes CopyRowsArguments, whose stride is that of the groups, as the product's `a_stride` is.
struct BalanceRowsCode {
  static constexpr std::string_view kFamily = "balance-rows";
  void Fields(auto& /*visit*/) {}
};

void Generate(Builder& b, const BalanceRowsCode& code);
void WriteBalancedProduct(Builder& b, const MatrixCode& code);
// Takes the sums of one row of a group over a panel back to the scale of the operands.
void Unbalance(Builder& b, const Pointer& group, const Value& row, const Value& panel, std::span<const Variable> sums);

}  // namespace upflow::cpu
