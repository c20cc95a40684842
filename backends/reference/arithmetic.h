#pragma once

#include <cstdint>

#include "backends/reference/elements.h"

namespace upflow::reference {

// One operation on two numbers. Integers are exact and wrap; uint64 travels as its bit pattern.
struct Arithmetic {
  using OnInts = int64_t (*)(int64_t, int64_t);

  double (*on_floats)(double, double);
  OnInts on_ints;
  OnInts on_uint64s = on_ints;

  OnInts For(DType dtype) const { return dtype == DType::kUint64 ? on_uint64s : on_ints; }
};

extern const Arithmetic kAdd;
extern const Arithmetic kSubtract;
extern const Arithmetic kMultiply;
// These pass NaN on.
extern const Arithmetic kMaximum;
extern const Arithmetic kMinimum;
// An integer divisor must not be 0.
extern const Arithmetic kDivide;          // Integers round towards zero.
extern const Arithmetic kRemainder;       // Has the sign of the dividend.
extern const Arithmetic kFloorRemainder;  // Has the sign of the divisor.

// Leaves a uint64 alone, and the lowest int64 too.
int64_t Magnitude(DType dtype, int64_t value);

// Integers that are ordered as the elements are, after broadcasting to `dims`. The two zeros have one key.
inline constexpr int64_t kNanKey = INT64_MAX;
Ints OrderKeys(const Tensor& tensor, ExtentsView dims);

}  // namespace upflow::reference
