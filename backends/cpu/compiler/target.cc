#include "backends/cpu/compiler/target.h"

#include <vector>

namespace upflow::cpu {
namespace {

// Best first.
constexpr Target kTargets[] = {
    {.isa = Isa::kAvx512, .name = "avx512", .vector_bytes = 64, .vector_registers = 32},
    {.isa = Isa::kAvx2, .name = "avx2", .vector_bytes = 32, .vector_registers = 16},
    {.isa = Isa::kBaseline, .name = "baseline", .vector_bytes = 16, .vector_registers = 16},
    {.isa = Isa::kNeon, .name = "neon", .vector_bytes = 16, .vector_registers = 32},
};

std::string RunnableNames() {
  std::vector<std::string_view> names;
  for (const Target& target : kTargets) {
    if (HostRuns(target)) names.push_back(target.name);
  }
  return Joined(names);
}

}  // namespace

Result<Target> TargetNamed(std::string_view name) {
  for (const Target& target : kTargets) {
    if (target.name == name) return target;
  }
  return InvalidArgument("there is no CPU target \"{}\"; this machine runs {}", name, RunnableNames());
}

bool HostRuns(const Target& target) {
#if defined(__x86_64__)
  // These tests include whether the operating system saves the wider registers.
  const bool avx2 = __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") && __builtin_cpu_supports("bmi2");
  const bool avx512 = avx2 && __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512vl") &&
                      __builtin_cpu_supports("avx512bw") && __builtin_cpu_supports("avx512dq");
  return target.isa == Isa::kBaseline || (target.isa == Isa::kAvx2 && avx2) || (target.isa == Isa::kAvx512 && avx512);
#elif defined(__aarch64__)
  return target.isa == Isa::kNeon;
#else
  return false;
#endif
}

Result<Target> ChooseTarget(std::string_view option) {
  if (option.empty() || option == "auto") {
    for (const Target& target : kTargets) {
      if (HostRuns(target)) return target;
    }
    return Unsupported("the CPU backend generates code for x86-64 and AArch64, and this machine is neither");
  }
  UF_ASSIGN_OR_RETURN(const Target target, TargetNamed(option));
  if (!HostRuns(target)) return Unsupported("target is {}, but this machine runs only {}", option, RunnableNames());
  return target;
}

}  // namespace upflow::cpu
