#pragma once

#include <cstdint>
#include <string_view>

#include "graph/ops/attribute_reader.h"
#include "graph/ops/builder.h"
#include "graph/ops/rule.h"

namespace upflow::ops {

// BlockQuantizedMatMul(a, weights, scales, [zero_points]) = a ((weights - zero_points) * scales)^T.
//
// `a` is [..., K] and the result [..., N]. The weights are uint8 [N, blocks, bytes of a block], with unsigned
// fields from the low bits up; the last block is padded. Scales and zero points are [N, blocks], in the type of `a`.
struct BlockQuantizedMatMul {
  static constexpr std::string_view kName = "BlockQuantizedMatMul";
  enum Input : uint8_t { kData, kWeights, kScales, kZeroPoints };

  int64_t depth;    // K
  int64_t columns;  // N
  int64_t bits;
  int64_t block_size;
  // `accuracy_level` is 4: a kernel may be as inexact as if it rounded each block of `a` to 8 bits.
  bool may_round_to_bytes;

  int64_t blocks() const { return (depth + block_size - 1) / block_size; }
  int64_t block_bytes() const { return block_size * bits / 8; }
  int64_t default_zero_point() const { return int64_t{1} << (bits - 1); }

  static Result<BlockQuantizedMatMul> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  double Flops(const Work& work) const { return 2 * work.results() * depth; }
  void Decompose(Builder& b) const;
};

}  // namespace upflow::ops
