#pragma once

#include <cstdint>
#include <string_view>

#include "backends/cpu/compiler/scalar.h"

namespace upflow::cpu {

class Builder;

// upflow.Rotary for the rows from `begin` to `end`, each of which is one head of one token.
struct RotationCode {
  static constexpr std::string_view kFamily = "rotation";
  Scalar element;
  bool interleaved;
  bool full_tables;
  void Fields(auto& visit) { visit(element, interleaved, full_tables); }
};

// Strides count elements.
struct RotationArguments {
  const void* from;
  int64_t from_stride;
  void* to;
  int64_t to_stride;
  const void* cos;
  int64_t cos_stride;
  const void* sin;
  int64_t sin_stride;
  int64_t pairs;
  int64_t size;
};

void Generate(Builder& b, const RotationCode& code);

}  // namespace upflow::cpu
