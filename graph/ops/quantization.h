#pragma once

#include <cstddef>
#include <cstdint>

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

}  // namespace upflow::ops
