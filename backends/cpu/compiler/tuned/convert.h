#pragma once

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

void Generate(Builder& b, const CastCode& code);

}  // namespace upflow::cpu
