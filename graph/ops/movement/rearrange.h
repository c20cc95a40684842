#pragma once

// Operators that move elements by position.

#include <cstddef>
#include <cstdint>
#include <optional>

#include "graph/ops/definition.h"

namespace upflow::ops {

struct Transpose {
  std::optional<Extents> perm;

  static Result<Transpose> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  // Axis i of the result is axis Permutation()[i] of the data.
  Extents Permutation(size_t rank) const;
};

// DepthToSpace and SpaceToDepth.
struct BlockShuffle {
  // The operator as a Transpose of the data seen with six axes.
  struct Transposition {
    Extents view;
    Extents perm;
  };

  bool to_depth;
  int64_t block;
  bool channel_major;

  static Result<BlockShuffle> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  void Decompose(Builder& b) const;
  Transposition Of(ExtentsView dims) const;
};

struct Concat {
  Axis axis;

  static Result<Concat> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

struct Trilu {
  bool upper;

  static Result<Trilu> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  void Decompose(Builder& b) const;
};

// The first two axes are those of time and of the batch.
struct ReverseSequence {
  int64_t time_axis;

  static Result<ReverseSequence> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  void Decompose(Builder& b) const;
  int64_t batch_axis() const { return 1 - time_axis; }
};

}  // namespace upflow::ops
