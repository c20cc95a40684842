// What this machine runs. The tests under qemu link their own answer in place of this file.

#include <sys/auxv.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "backends/cpu/compiler/arm_features.h"
#include "backends/cpu/compiler/target.h"

namespace upflow::cpu {

#if defined(__x86_64__)
namespace {

// Tiles add 8 KB to a signal's frame, so Linux grants them to a process only on request. It refuses before 5.16, and
// if a thread has an alternate signal stack that is too small. A child of fork() inherits the grant.
bool MayUseTiles() {
  constexpr int kRequestPermission = 0x1023;  // ARCH_REQ_XCOMP_PERM
  constexpr int kTileData = 18;               // XFEATURE_XTILEDATA
  return __builtin_cpu_supports("amx-tile") && __builtin_cpu_supports("amx-int8") &&
         __builtin_cpu_supports("amx-bf16") && syscall(SYS_arch_prctl, kRequestPermission, kTileData) == 0;
}

bool HasAvx512Extensions(const Target& target) {
  if (target.has_byte_dot && !__builtin_cpu_supports("avx512vnni")) return false;
  if (target.has_bf16_dot && !(__builtin_cpu_supports("avx512bf16") && __builtin_cpu_supports("avx512vbmi"))) {
    return false;
  }
  return !target.has_tiles || MayUseTiles();
}

}  // namespace
#endif

bool HostRuns(const Target& target) {
#if defined(__x86_64__)
  // LLVM generates for these levels, and may use any of their instructions, such as F16C, LZCNT and MOVBE. The tests
  // include whether the operating system saves the wider registers.
  const bool avx2 = __builtin_cpu_supports("x86-64-v3");
  const bool avx512 = __builtin_cpu_supports("x86-64-v4");
  if (target.isa == Isa::kAvx512) return avx512 && HasAvx512Extensions(target);
  if (target.isa == Isa::kAvx2) return avx2 && (!target.has_byte_dot || __builtin_cpu_supports("avxvnni"));
  return target.isa == Isa::kBaseline;
#elif defined(__aarch64__)
  return ArmRuns(target, getauxval(AT_HWCAP));
#else
  return false;
#endif
}

}  // namespace upflow::cpu
