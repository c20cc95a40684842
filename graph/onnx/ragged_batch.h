#pragma once

// For operators on a batch whose items have different numbers of tokens. B is the batch, and T its longest item.

#include <cstddef>
#include <cstdint>

#include "graph/onnx/body_writer.h"

namespace upflow::onnx {

// The items lie end to end along axis 0.
class RaggedBatch {
 public:
  // `offsets` says where each item starts in `tokens`, and then where the last ends.
  RaggedBatch(BodyWriter& b, Expr offsets, Expr tokens);

  Expr lengths() const { return lengths_; }
  // [tokens, ...] to [B, T, ...] with zeros, and back.
  Expr Padded(Expr x) const;
  Expr Packed(Expr x) const;

 private:
  BodyWriter& b_;
  Expr count_;
  Expr lengths_;
  Expr is_real_;  // [B, T]
  Expr places_;   // [B, T], with `count_` for padding.
};

// Of `x`, which is [B, T, ...], `count` rows from each of `starts` on. Those are [B] or [B, more].
Expr RowsFrom(BodyWriter& b, Expr x, Expr starts, int64_t count);

// Speculative decoding asks for a record of the first few tokens of each item.
class Capture {
 public:
  // That input says how many.
  Capture(BodyWriter& b, size_t input, Expr lengths);

  int64_t capacity() const { return capacity_; }
  // [B, T, ...] to [B, capacity, ...], with `filler` for the tokens that are not asked for.
  Expr Of(Expr x, Expr filler) const;

 private:
  BodyWriter& b_;
  int64_t capacity_;
  Expr counts_;
};

}  // namespace upflow::onnx
