#pragma once

#include "graph/ops/definition.h"

namespace upflow::ops {

struct IsInf {
  bool negative;
  bool positive;

  static Result<IsInf> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

struct Mod {
  bool has_sign_of_dividend;  // Otherwise that of the divisor.

  static Result<Mod> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

struct BitShift {
  bool to_left;

  static Result<BitShift> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

}  // namespace upflow::ops
