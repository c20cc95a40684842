#pragma once

// Copies that bring an operand into the form that the matrix kernel reads.

#include <cstdint>
#include <string_view>

#include "backends/cpu/compiler/scalar.h"

namespace upflow::cpu {

class Builder;

// Converts the elements from `begin` to `end`, for kernels that compute in a wider type than their tensors have.
struct CastCode {
  static constexpr std::string_view kFamily = "cast";
  Scalar from;
  Scalar to;
  void Fields(auto& visit) { visit(from, to); }
};

struct CastArguments {
  const void* from;
  void* to;
};

// Multiplies the rows from `begin` to `end` of a dense matrix by a factor for each column.
struct ScaleColumnsCode {
  static constexpr std::string_view kFamily = "scale-columns";
  bool normalizes = false;  // Gives max((x - center) * factor + bias, lowest).
  void Fields(auto& visit) { visit(normalizes); }
};

struct ScaleColumnsArguments {
  const float* from = nullptr;
  int64_t columns = 0;
  float* to = nullptr;
  int64_t to_stride = 0;
  int64_t first_column = 0;  // In the next three.
  const float* factors = nullptr;
  const float* centers = nullptr;
  const float* biases = nullptr;
  float lowest = 0;
};

void Generate(Builder& b, const CastCode& code);
void Generate(Builder& b, const ScaleColumnsCode& code);

}  // namespace upflow::cpu
