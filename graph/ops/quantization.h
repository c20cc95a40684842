#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "graph/base/status.h"
#include "graph/ir/attributes.h"

namespace upflow::ops {

// Which scale and zero point each element of QuantizeLinear or DequantizeLinear has.
//   QuantizeLinear:   saturate(round_to_even(x / scale) + zero_point), dividing in QuantizePrecision().
//   DequantizeLinear: (x - zero_point) * scale.
struct Quantization {
  enum class Granularity : uint8_t {
    kTensor,
    kAxis,   // One for each position along `axis`.
    kBlock,  // They have the data's shape, but one entry for each `block_size` positions along `axis`.
  };
  Granularity granularity;
  size_t axis;
  int64_t block_size;

  static Result<Quantization> Parse(const Attributes& attributes, size_t data_rank, ExtentsView scale);
};

Result<DType> QuantizePrecision(const Attributes& attributes, DType scale);

// upflow.BlockQuantizedMatMul(a, weights, scales, [zero_points]) = a ((weights - zero_points) * scales)^T, which is
// what the loader makes of MatMulNBits.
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

  static Result<BlockQuantizedMatMul> Parse(const Attributes& attributes);
  int64_t blocks() const { return (depth + block_size - 1) / block_size; }
  int64_t block_bytes() const { return block_size * bits / 8; }
  int64_t default_zero_point() const { return int64_t{1} << (bits - 1); }
};

}  // namespace upflow::ops
