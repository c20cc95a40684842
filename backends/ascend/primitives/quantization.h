#pragma once

// Between real numbers and the integers that stand for them, and exact products of bytes.

#include <cstdint>

#include "backends/ascend/program/builder.h"

namespace upflow::ascend {

// Clamp(Round(x / scale) + zero_point) as `dtype`, for float32 `x`. The other two broadcast, and are optional.
Array Quantize(const Array& x, const Array& scale, const Array& zero_point, DType dtype);

// The matrix unit takes only signed bytes, so this much is taken from the elements of a tensor of `dtype`.
constexpr int64_t SignShift(DType dtype) { return dtype == DType::kUint8 ? 128 : 0; }
Array ToSignedBytes(const Array& x);

// Sums of products: int32 `values`; or, on a chip that rounds them to float16, float32 multiples of `unit`.
struct Sums {
  Array values;
  double unit = 1;

  Sums Plus(const Array& integers) const;
};

// a b + bias, for signed bytes of rank 2 or more whose batches broadcast. `b` is [N, K] if it is in FRACTAL_NZ. The
// optional int32 bias is [N], or [batches, 1, N] for a product of rank 3. No sum exceeds `bound` in magnitude.
Sums IntegerMatMul(const Array& a, const Array& b, const Array& bias, double bound);

}  // namespace upflow::ascend
