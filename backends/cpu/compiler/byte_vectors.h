#pragma once

// Between vectors of floats and vectors of bytes, in the few instructions that LLVM would not find by itself.

#include <span>

#include "backends/cpu/compiler/value.h"

namespace upflow::cpu {

// The lanes of equal vectors, one after another.
Value Concat(std::span<const Value> parts);

// saturate(round_to_even(x) + zero_point) for one to four whole float32 vectors, as one vector of `to`, which is kU8 or
// kI8. The zero point is an int32 scalar in that type's range. NaN gives the lowest byte.
Value RoundToBytes(std::span<const Value> reals, const Value& zero_point, Scalar to);

// A mask of 16 lanes as a kU16, with the first lane in the lowest bit.
Value MaskBits(const Value& mask);

// The entries of a table of 256 bytes, which is given in four vectors, for up to 64 bytes. Only on a target that
// `has_bf16_dot`, and so AVX512-VBMI.
Value LookUpBytes(std::span<const Value> table, const Value& indices);

}  // namespace upflow::cpu
