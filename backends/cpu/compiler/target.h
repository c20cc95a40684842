#pragma once

#include <cstdint>
#include <string_view>

#include "graph/base/status.h"

namespace upflow::cpu {

enum class Isa : uint8_t { kBaseline, kAvx2, kAvx512, kNeon };

// What generated code may assume about the processor. Kernels take their vector and tile sizes from here.
struct Target {
  Isa isa;
  std::string_view name;  // As spelled in the backend option `target=`.
  int vector_bytes;
  int vector_registers;
  bool has_byte_dot = false;  // See AddByteDots().

  int float_lanes() const { return vector_bytes / 4; }
  // Without these instructions, masked accesses go lane by lane and the rest takes several steps each.
  bool has_masked_access() const { return isa == Isa::kAvx2 || isa == Isa::kAvx512; }
  bool has_fma() const { return isa != Isa::kBaseline; }
  bool has_rounding() const { return isa != Isa::kBaseline; }
  bool has_half_conversion() const { return isa != Isa::kBaseline; }
};

// Any target that the compiler knows: "avx512" and "avx2", each also with "-vnni", "baseline" (x86-64 with SSE2) or
// "neon".
Result<Target> TargetNamed(std::string_view name);

bool HostRuns(const Target& target);

// The target for the backend option `target=`, which the host must be able to run. Empty or "auto" picks the best.
Result<Target> ChooseTarget(std::string_view option);

}  // namespace upflow::cpu
