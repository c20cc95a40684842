#include "backends/cpu/compiler/target.h"

#include <vector>

namespace upflow::cpu {
namespace {

// Best first.
constexpr Target kTargets[] = {
    {Isa::kAvx512, "avx512-amx", 64, 32, /*has_byte_dot=*/true, /*has_bf16_dot=*/true, /*has_tiles=*/true},
    {Isa::kAvx512, "avx512-bf16", 64, 32, /*has_byte_dot=*/true, /*has_bf16_dot=*/true},
    {Isa::kAvx512, "avx512-vnni", 64, 32, /*has_byte_dot=*/true},
    {Isa::kAvx512, "avx512", 64, 32},
    {Isa::kAvx2, "avx2-vnni", 32, 16, /*has_byte_dot=*/true},
    {.isa = Isa::kAvx2, .name = "avx2-zen", .vector_bytes = 32, .vector_registers = 16, .has_spare_adders = true},
    {Isa::kAvx2, "avx2", 32, 16},
    {Isa::kBaseline, "baseline", 16, 16},
    {Isa::kNeon, "neon-dot", 16, 32, /*has_byte_dot=*/true},
    {Isa::kNeon, "neon", 16, 32},
};

// Any processor with the instructions runs a target, but its way of using them may be slower there.
bool SuitsHost(const Target& target) {
#if defined(__x86_64__)
  if (target.has_spare_adders && !__builtin_cpu_is("amdfam19h")) return false;
#endif
  return HostRuns(target);
}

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

std::string_view PrecompiledName(const Target& target) {
  if (target.isa == Isa::kNeon) return "neon";
  return target.has_bf16_dot ? "avx512-vnni" : target.name;
}

Result<Target> ChooseTarget(std::string_view option) {
  if (option.empty() || option == "auto") {
    for (const Target& target : kTargets) {
      if (SuitsHost(target)) return target;
    }
    return Unsupported("the CPU backend generates code for x86-64 and AArch64, and this machine is neither");
  }
  UF_ASSIGN_OR_RETURN(const Target target, TargetNamed(option));
  if (!HostRuns(target)) return Unsupported("target is {}, but this machine runs only {}", option, RunnableNames());
  return target;
}

}  // namespace upflow::cpu
