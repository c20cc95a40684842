#pragma once

// The exact product of 8-bit matrices, for the rows from `begin` to `end`. Both are centred on their zero points in 16
// bits, where one instruction multiplies two pairs and adds them into each 32-bit lane.

#include <cstdint>
#include <string_view>

#include "backends/cpu/compiler/scalar.h"

namespace upflow::cpu {

class Builder;

struct IntegerMatrixCode {
  static constexpr std::string_view kFamily = "integer-matrix";
  int vectors;  // Of int32, across a panel of B.
  Scalar b;     // kI8 or kU8.
  void Fields(auto& visit) { visit(vectors, b); }
};

struct IntegerMatrixArguments {
  const int16_t* a;        // [rows][pairs][2], already centred.
  const uint8_t* b;        // [panels][pairs][vectors * lanes][2]
  const int16_t* b_zeros;  // [panels][vectors * lanes][2]
  int64_t pairs;           // Half the depth, rounded up. In A, the missing element is zero.
  int64_t columns;
  int32_t* result;
  int64_t result_stride;
};

void Generate(Builder& b, const IntegerMatrixCode& code);

}  // namespace upflow::cpu
