#pragma once

// For operators whose meaning includes a rounding, which computing in double would otherwise hide.

#include <algorithm>
#include <cmath>

#include "graph/tensor/element.h"

namespace upflow::reference {

// The nearest value of a float type.
inline double RoundTo(DType dtype, double value) {
  alignas(double) std::byte element[sizeof(double)];
  StoreDouble(dtype, element, 0, value);
  return LoadDouble(dtype, element, 0);
}

// The nearest value of an integer type, ties to even. For other types, `value`.
inline double RoundAndSaturate(DType dtype, double value) {
  if (!IsInteger(dtype)) return value;
  const double range = std::ldexp(1.0, BitsOf(dtype));
  const double lowest = IsSignedInteger(dtype) ? -range / 2 : 0;
  return std::clamp(std::nearbyint(value), lowest, lowest + range - 1);
}

}  // namespace upflow::reference
