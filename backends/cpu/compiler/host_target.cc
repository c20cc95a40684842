// What this machine runs. The tests under qemu link their own answer in place of this file.

#include "backends/cpu/compiler/target.h"

namespace upflow::cpu {

bool HostRuns(const Target& target) {
#if defined(__x86_64__)
  // LLVM generates for these levels, and may use any of their instructions, such as F16C, LZCNT and MOVBE. The tests
  // include whether the operating system saves the wider registers.
  const bool avx2 = __builtin_cpu_supports("x86-64-v3");
  const bool avx512 = __builtin_cpu_supports("x86-64-v4");
  if (target.isa == Isa::kAvx512) return avx512 && (!target.has_byte_dot || __builtin_cpu_supports("avx512vnni"));
  if (target.isa == Isa::kAvx2) return avx2 && (!target.has_byte_dot || __builtin_cpu_supports("avxvnni"));
  return target.isa == Isa::kBaseline;
#elif defined(__aarch64__)
  return target.isa == Isa::kNeon;
#else
  return false;
#endif
}

}  // namespace upflow::cpu
