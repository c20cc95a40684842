#pragma once

// ONNX's conversions between real and quantised numbers.

#include <cstddef>
#include <cstdint>
#include <optional>

#include "graph/ops/attribute_reader.h"
#include "graph/ops/rule.h"

namespace upflow::ops {

// Which scale and zero point each element has.
struct Quantization {
  enum class Granularity : uint8_t {
    kTensor,
    kAxis,   // One for each position along `axis`.
    kBlock,  // They have the data's shape, but one entry for each `block_size` positions along `axis`.
  };
  Granularity granularity;
  size_t axis;
  int64_t block_size;
};

// What both directions have.
struct LinearConversion {
  int64_t axis;
  int64_t block_size;
  std::optional<DType> output_dtype;

  Result<Quantization> Resolve(size_t data_rank, ExtentsView scale) const;
};

// saturate(round_to_even(x / scale) + zero_point)
struct QuantizeLinear : LinearConversion {
  bool saturate;  // Of 8-bit floats. Integers always do.
  std::optional<DType> precision;

  // The type in which it divides.
  DType PrecisionFor(DType scale) const;

  static Result<QuantizeLinear> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

// (x - zero_point) * scale
struct DequantizeLinear : LinearConversion {
  static Result<DequantizeLinear> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
};

}  // namespace upflow::ops
