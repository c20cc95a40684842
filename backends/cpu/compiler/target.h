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
  bool has_byte_dot = false;      // See AddByteDots().
  bool has_bf16_dot = false;      // See AddBf16Dots(). Such a target also permutes bytes across a vector (AVX512-VBMI).
  bool has_tiles = false;         // See tiles.h.
  bool has_spare_adders = false;  // Two vector additions can start beside two multiply-adds; see tuned/balance.h.

  int float_lanes() const { return vector_bytes / 4; }
  // Without these instructions, masked accesses go lane by lane and the rest takes several steps each.
  bool has_masked_access() const { return isa == Isa::kAvx2 || isa == Isa::kAvx512; }
  bool has_fma() const { return isa != Isa::kBaseline; }
  bool has_rounding() const { return isa != Isa::kBaseline; }
  bool has_half_conversion() const { return isa != Isa::kBaseline; }
  // Whether AddByteDots() takes the bytes of its first factor as signed, as it always does those of its second.
  bool byte_dot_is_signed() const { return isa == Isa::kNeon; }
};

// Any target that the compiler knows; target.cc lists them.
Result<Target> TargetNamed(std::string_view name);

// For a target with tiles, this asks Linux to let the process use them.
bool HostRuns(const Target& target);

// The name that a precompiled model records. Targets that only add instructions for narrow products to the best one of
// a common sort of machine go by that one's name, so that a file from any of them is rebuilt rather than refused.
std::string_view PrecompiledName(const Target& target);

// The target for the backend option `target=`, which the host must be able to run. Empty or "auto" picks the best.
Result<Target> ChooseTarget(std::string_view option);

}  // namespace upflow::cpu
