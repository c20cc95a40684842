#pragma once

// Sequences and optionals.

#include "graph/ops/definition.h"

namespace upflow::ops {

constexpr bool IsSequence(Kind kind) { return kind == Kind::kSequence || kind == Kind::kOptionalSequence; }
constexpr bool IsOptional(Kind kind) { return kind == Kind::kOptionalTensor || kind == Kind::kOptionalSequence; }

struct SplitToSequence {
  Axis axis;
  bool keep_dims;  // Counts only without input 1, when each part has extent 1.

  static Result<SplitToSequence> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

struct ConcatFromSequence {
  Axis axis;  // Of the result.
  bool is_new_axis;

  static Result<ConcatFromSequence> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

}  // namespace upflow::ops
