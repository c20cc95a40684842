#pragma once

#include <bit>
#include <cstdint>
#include <limits>
#include <type_traits>

#include "graph/base/status.h"
#include "graph/tensor/dtype.h"

namespace upflow::cpu {

// The four types of feature that ai.onnx.ml knows.
inline Status RequireFeatureType(DType dtype) {
  using enum DType;
  if (dtype == kFloat32 || dtype == kFloat64 || dtype == kInt32 || dtype == kInt64) return Ok();
  return Unsupported("its features are {}, not float32, float64, int32 or int64", dtype);
}

// Calls `visit` with a pointer of that one of the four types.
void VisitFeatures(DType dtype, const void* data, const auto& visit) {
  if (dtype == DType::kFloat32) return visit(static_cast<const float*>(data));
  if (dtype == DType::kFloat64) return visit(static_cast<const double*>(data));
  if (dtype == DType::kInt32) return visit(static_cast<const int32_t*>(data));
  visit(static_cast<const int64_t*>(data));
}

template <class Real>
using OrderKey = std::conditional_t<sizeof(Real) == sizeof(int32_t), int32_t, int64_t>;

// Consecutive integers for consecutive floats, and one for both zeros. NaNs lie beyond the infinities.
template <class Real>
OrderKey<Real> OrderKeyOf(Real x) {
  const auto bits = std::bit_cast<OrderKey<Real>>(x);
  const OrderKey<Real> magnitude = bits & std::numeric_limits<OrderKey<Real>>::max();
  return bits < 0 ? -magnitude : magnitude;
}

}  // namespace upflow::cpu
