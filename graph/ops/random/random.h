#pragma once

#include <cstdint>
#include <optional>

#include "graph/ops/definition.h"

namespace upflow::ops {

// RandomNormal, RandomUniform, their Like forms, Bernoulli and Multinomial. Each has its own distribution's parameters.
struct Random {
  std::optional<uint32_t> seed;
  DType dtype;  // Undefined for the operator's default.
  Extents shape;
  double mean;
  double scale;
  double low;
  double high;
  int64_t samples;

  static Result<Random> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

struct Dropout {
  std::optional<uint32_t> seed;

  static Result<Dropout> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

}  // namespace upflow::ops
