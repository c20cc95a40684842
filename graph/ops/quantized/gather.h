#pragma once

#include <cstdint>
#include <string_view>

#include "graph/ops/quantized/operands.h"

namespace upflow::ops {

// QuantizedGather(table, scales, [zero_points], indices): the real numbers of the slices that Gather picks, in the type
// of the scales. The rest of the table is never converted.
struct QuantizedGather {
  static constexpr std::string_view kName = "QuantizedGather";
  enum Input : uint8_t { kTable, kScales, kZeroPoints, kPositions };

  int64_t axis;
  // 0 for one scale. Otherwise the scales have the table's shape, but one entry for each block along `block_axis`.
  int64_t block_size;
  int64_t block_axis;
  // 0 for one number in each element. Otherwise the table and the zero points are uint8, with fields of this size from
  // the low bits up along `block_axis`, which is the last; and the default zero point is half their range.
  int64_t bits;
  bool zero_outside;  // An index beyond the table gives zeros, and no error.

  static Result<QuantizedGather> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  void Decompose(Builder& b) const;
};

}  // namespace upflow::ops
