#pragma once

// Elementary functions of float32 scalars and vectors, without branches or tables. Each maps NaN to NaN and is right
// at the infinities. The bounds hold on every target; an ulp is that of the exact result.

#include <initializer_list>

#include "backends/cpu/compiler/value.h"

namespace upflow::cpu {

// Horner's rule, from the highest power down.
Value Polynomial(const Value& x, std::initializer_list<double> coefficients);

Value Exp(const Value& x);  // Within 2 ulp, subnormal results included.
// The cheaper exponential of a softmax: for x <= 0, within 2 ulp, and zero where the result would be below 2e-38.
Value ExpOfNonPositive(const Value& x);
Value Log(const Value& x);       // Within 2 ulp.
Value Tanh(const Value& x);      // Within 3 ulp.
Value Sigmoid(const Value& x);   // Within 4 ulp, and zero where the result would be below 2e-38.
Value Silu(const Value& x);      // x * Sigmoid(x), within 4 ulp above -87. NaN at -infinity, as that product is.
Value Erf(const Value& x);       // Within 3 ulp.
Value Gelu(const Value& x);      // x * Phi(x), within 2e-7 * |x|.
Value GeluTanh(const Value& x);  // The tanh approximation of Gelu, within 2e-7 * |x| of that formula.

// These three take |x| up to kLargestAngle, and give some float for any larger.
inline constexpr double kLargestAngle = 0x1p24;
Value Sin(const Value& x);  // Within 2 ulp.
Value Cos(const Value& x);  // Within 2 ulp.
Value Tan(const Value& x);  // Within 4 ulp.

Value Asin(const Value& x);                 // Within 3 ulp.
Value Acos(const Value& x);                 // Within 2 ulp.
Value Atan(const Value& x);                 // Within 3 ulp.
Value Sinh(const Value& x);                 // Within 3 ulp.
Value Cosh(const Value& x);                 // Within 3 ulp.
Value Asinh(const Value& x);                // Within 4 ulp.
Value Acosh(const Value& x);                // Within 4 ulp.
Value Atanh(const Value& x);                // Within 4 ulp.
Value Pow(const Value& x, const Value& y);  // Within 1 ulp, with the special cases of C's pow().

}  // namespace upflow::cpu
