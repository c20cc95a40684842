#include "backends/cpu/compiler/target.h"

#include <vector>

namespace upflow::cpu {
namespace {

// Best first.
constexpr Target kTargets[] = {
    {.isa = Isa::kAvx512, .name = "avx512-vnni", .vector_bytes = 64, .vector_registers = 32, .has_byte_dot = true},
    {.isa = Isa::kAvx512, .name = "avx512", .vector_bytes = 64, .vector_registers = 32},
    {.isa = Isa::kAvx2, .name = "avx2-vnni", .vector_bytes = 32, .vector_registers = 16, .has_byte_dot = true},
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
