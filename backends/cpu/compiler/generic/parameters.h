#pragma once

// The three generic kernel families. Each takes a Tile.

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "graph/tensor/dtype.h"

namespace upflow::cpu {

class Builder;

// What code may assume about an operand's column stride.
enum class Access : uint8_t {
  kAny,       // It looks at run time, at the price of a branch and of more code.
  kDense,     // 1.
  kRepeated,  // 0.
};

// One line of a Formula. Besides the elementwise operators of operators.cc, `op` may be:
//   Read([offset])          the next operand's element, or the one that lies `offset` elements further
//   Write(value, [offset])  to the next operand
//   Position                the next operand's offset itself, as an int64; that operand needs no memory
//   Constant                `alpha`
//   Fold(value)             combines the values over the folded axes with `combine`
struct Instruction {
  std::string op;
  DType dtype;
  std::vector<int32_t> inputs;  // Earlier instructions.
  double alpha = 0;
  double beta = 0;
  Access access = Access::kAny;

  bool takes_operand() const { return op == "Read" || op == "Write" || op == "Position"; }
  void Fields(auto& visit) { visit(op, dtype, inputs, alpha, beta, access); }
};

// Straight-line code that runs for each element. If one instruction is a Fold, those before it run for each element
// that is folded, and those after it once for each result; they cannot see the earlier ones.
struct Formula {
  static constexpr std::string_view kFamily = "formula";
  enum class Combine : uint8_t { kSum, kProduct, kMax, kMin };

  std::vector<Instruction> instructions;
  Combine combine = Combine::kSum;
  bool folds_columns = false;  // Else each column has a result of its own.
  bool in_order = false;       // One element at a time, so each sees what the earlier ones wrote.

  void Fields(auto& visit) { visit(instructions, combine, folds_columns, in_order); }
};
void Generate(Builder& b, const Formula& formula);

// Copies operand 1 to operand 0, in 4-byte elements. It is fast where 0 is dense along rows and 1 along columns.
struct Transposition {
  static constexpr std::string_view kFamily = "transposition";
  static constexpr int kBlock = 8;
  void Fields(auto& /*visit*/) {}
};
void Generate(Builder& b, const Transposition& transposition);

// Normalises each row in float32. The operands are dense: the result, the data, and then those that it has, in the
// order of the flags below. A statistic is one float32 for each row.
struct RowNorm {
  static constexpr std::string_view kFamily = "row_norm";
  enum class Kind : uint8_t { kSoftmax, kLogSoftmax, kLayer, kRootMeanSquare };

  Kind kind;
  DType dtype;
  float epsilon = 0;
  int32_t addends = 0;  // Up to two, which are added to the data first.
  bool has_scale = false;
  bool has_bias = false;
  bool writes_sum = false;
  bool writes_mean = false;
  bool writes_inverse_deviation = false;

  void Fields(auto& visit) {
    visit(kind, dtype, epsilon, addends, has_scale, has_bias, writes_sum, writes_mean, writes_inverse_deviation);
  }
};
void Generate(Builder& b, const RowNorm& norm);

}  // namespace upflow::cpu
