#pragma once

// The exact product of 8-bit matrices. A is made unsigned and B signed, which only moves their zero points, and those
// are left out of the inner loop:
//   sum (a - a_zero) (b - b_zero) = sum a b - a_zero sum b - b_zero sum (a - a_zero)

#include <cstdint>
#include <string_view>

#include "backends/cpu/compiler/target.h"
#include "backends/cpu/compiler/tuned/epilogue.h"

namespace upflow::cpu {

class Builder;

// The products that one instruction adds into a 32-bit lane: of four bytes, or of two 16-bit numbers.
inline int GroupSize(const Target& target) { return target.has_byte_dot && !target.byte_dot_is_signed() ? 4 : 2; }
inline int IntegerVectors(const Target& target) { return target.vector_registers / 8; }
inline constexpr int kIntegerTileRows = 6;

// Brings the rows of A from `begin` to `end` into the form that the product reads.
struct IntegerRowsCode {
  static constexpr std::string_view kFamily = "integer-rows";
  void Fields(auto& /*visit*/) {}
};

struct IntegerRows {
  uint32_t* groups;  // [rows][group_count]. What pads a row's last group is not set: B is zero there.
  int32_t* sums;     // Of each row, centred.
  int64_t group_count;
  int32_t zero_point;  // As an unsigned number.
};

struct IntegerRowsArguments {
  const uint8_t* source;
  int64_t depth;
  int32_t sign_bit;  // 0x80 if the source is signed, else 0.
  IntegerRows rows;
};

// Computes the rows from `begin` to `end`.
struct IntegerMatrixCode {
  static constexpr std::string_view kFamily = "integer-matrix";
  bool gives_floats;  // Then each sum is multiplied by its column's factor, and goes through the epilogue.
  Activation activation;
  void Fields(auto& visit) { visit(gives_floats, activation); }
};

// A panel of B is the int32 sum of each of its columns, and then [group_count][columns of a panel][GroupSize()] bytes.
struct IntegerMatrixArguments {
  IntegerRows a;
  const int8_t* b;
  const int32_t* b_zeros;  // As signed numbers. These two have an entry for each column of each panel.
  const float* factors;
  int64_t columns;
  EpilogueArguments epilogue;  // For a result in int32, only `result` and its stride count.
};

void Generate(Builder& b, const IntegerRowsCode& code);
void Generate(Builder& b, const IntegerMatrixCode& code);

}  // namespace upflow::cpu
