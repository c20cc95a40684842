#pragma once

#include <cstdint>

#include "backends/cpu/compiler/target.h"

namespace upflow::cpu {

// Whether an AArch64 processor for which Linux gives this AT_HWCAP runs the target.
//
// Kernels compute in float32. Of float16 they need only the conversions, which come with FP and ASIMD, and none of the
// arithmetic that HWCAP_ASIMDHP stands for.
constexpr bool ArmRuns(const Target& target, uint64_t hwcap) {
  constexpr uint64_t kFloat = 1 << 0;        // HWCAP_FP
  constexpr uint64_t kVectors = 1 << 1;      // HWCAP_ASIMD
  constexpr uint64_t kDotProduct = 1 << 20;  // HWCAP_ASIMDDP
  const uint64_t needed = kFloat | kVectors | (target.has_byte_dot ? kDotProduct : 0);
  return target.isa == Isa::kNeon && (hwcap & needed) == needed;
}

}  // namespace upflow::cpu
