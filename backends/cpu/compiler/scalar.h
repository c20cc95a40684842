#pragma once

#include <cstdint>

namespace upflow::cpu {

// The element types of generated code. A bool takes one byte in memory. The two 16-bit floats are for storage only:
// load, store, select and cast them, but compute in float32.
enum class Scalar : uint8_t { kBool, kI8, kI16, kI32, kI64, kU8, kU16, kU32, kU64, kF16, kBF16, kF32, kF64 };

constexpr bool IsFloat(Scalar scalar) { return scalar >= Scalar::kF16; }
constexpr bool IsSigned(Scalar scalar) { return scalar >= Scalar::kI8 && scalar <= Scalar::kI64; }

constexpr int SizeOf(Scalar scalar) {
  constexpr int kSizes[] = {1, 1, 2, 4, 8, 1, 2, 4, 8, 2, 2, 4, 8};
  return kSizes[static_cast<int>(scalar)];
}

}  // namespace upflow::cpu
