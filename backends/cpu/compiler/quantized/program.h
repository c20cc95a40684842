#pragma once

// What a kernel does to each element between its sums, or its input, and its result: a short program on float32 lanes.
// Its steps are compiled in, and their coefficients are arguments, so layers that differ only in scales share code.

#include <cstdint>
#include <vector>

#include "backends/cpu/compiler/scalar.h"
#include "backends/cpu/compiler/tuned/epilogue.h"

namespace upflow::cpu {

// Which element of an operand belongs to a row and a column of the result.
enum class Reach : uint8_t { kAbsent, kOne, kColumns, kImageColumns, kElements };

struct Step {
  // With the values x and y of earlier steps, and the coefficients a, b and c.
  enum class Op : uint8_t {
    kSums,      // See SumScaling.
    kLoad,      // From the operand.
    kAffine,    // a x + c
    kSum,       // a x + b y + c
    kProduct,   // x y
    kDivide,    // x / a
    kActivate,  // Of x, with a and b as its alpha and beta.
    kRound,     // x to the nearest integer from a to b. The last step stores that plus c, a zero point.
    kLookUp,    // The byte of the operand, a table, at the nearest integer to x plus c, from 0 to 255.
  };
  Op op;
  uint8_t x = 0;
  uint8_t y = 0;
  Scalar element = Scalar::kF32;  // Of the operand.
  Reach reach = Reach::kAbsent;
  Activation activation = Activation::kClamp;
  void Fields(auto& visit) { visit(op, x, y, element, reach, activation); }
};

struct StepArguments {
  float a = 1;
  float b = 1;
  float c = 0;
  const void* operand = nullptr;
};

// How sums of products become real. A kernel multiplies the bytes as they are, so the zero points come in here:
//   sum (a - a_zero) (b - b_zero) = sum a b - a_zero sum b - b_zero sum (a - a_zero)
// The value is (that + an integer bias) * a_scale * b_scale / divisor + a real bias / divisor.
struct SumScaling {
  Reach b_zeros = Reach::kAbsent;
  Reach b_scales = Reach::kAbsent;
  Reach bias = Reach::kAbsent;
  bool is_exact = false;  // Then the bias is an integer, and the factor is rounded as the QLinear operators have it.
  void Fields(auto& visit) { visit(b_zeros, b_scales, bias, is_exact); }
};

struct SumArguments {
  int32_t a_zero = 0;  // As the kernel reads A.
  float a_scale = 1;
  float divisor = 1;
  int32_t b_flip = 0;  // The bits to flip in `b_zeros` to make them signed.
  const uint8_t* b_zeros = nullptr;
  const float* b_scales = nullptr;
  const void* bias = nullptr;
  const int32_t* row_sums = nullptr;  // Centred, from the first row of the call on. Only with `b_zeros`.
};

struct Program {
  std::vector<Step> steps;
  SumScaling scaling;
  Scalar result = Scalar::kF32;  // Or bytes; kI32 for the sums as they are; kBool for none.
  bool finds_range = false;
  void Fields(auto& visit) { visit(steps, scaling, result, finds_range); }
};

// One piece of code works on panels of so many vectors of columns.
struct PanelShape {
  int vectors = 1;
  bool is_ragged = false;  // The columns may end inside the panel.
  void Fields(auto& visit) { visit(vectors, is_ragged); }
};

// The result is a matrix. A call computes the rows from `begin` to `end`, counted from `first_row`.
struct ProgramArguments {
  const StepArguments* steps = nullptr;
  SumArguments sums;
  void* result = nullptr;
  int64_t result_stride = 0;
  int64_t operand_stride = 0;
  int64_t image_offset = 0;  // In operands of Reach::kImageColumns.
  int64_t first_row = 0;
  int64_t first_column = 0;
  int64_t end_column = 0;
  float* range = nullptr;  // The lowest and the highest result so far, which a NaN does not change.
};

}  // namespace upflow::cpu
