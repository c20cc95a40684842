#pragma once

// What the matrix unit ("cube") computes. Floats accumulate in f32, in an order that is the same on every host.

#include "backends/ascend/emulator/math/window.h"

namespace upflow::emulator {

// `x` as the cube reads it under a cubeMathType, or the chip's refusal. The type stays the same.
Value CubeOperand(const Value& x, int8_t math_type);

// NumPy's matmul. Integers give i32.
Value MatMul(const Value& a, const Value& b);

// The kernel's extents come from `weight`, which is [O, I / groups, ...], or [I, O / groups, ...] when transposed.
// `bias` may be absent.
Value Convolve(const Value& x, const Value& weight, const Value& bias, Window window, int64_t groups);

}  // namespace upflow::emulator
