#include "tests/support/cpu_targets.h"

#include <string_view>
#include <upflow/upflow.hpp>

namespace upflow::testing {
namespace {

std::vector<std::string> Runnable(std::initializer_list<const char*> names) {
  const uf::Runtime runtime = uf::Runtime::Create({.threads = 1, .cache_dir = ""});
  std::vector<std::string> targets;
  for (const char* name : names) {
    try {
      uf::Device::Open(runtime, "cpu", {{"target", name}});
      targets.emplace_back(name);
    } catch (const uf::Error& error) {
      if (std::string_view(error.what()).find("this machine runs only") == std::string_view::npos) throw;
    }
  }
  return targets;
}

}  // namespace

const std::vector<std::string>& CpuTargets(bool with_extensions) {
  static const std::vector<std::string> kPlain = Runnable({"avx512", "avx2-zen", "avx2", "baseline", "neon"});
  static const std::vector<std::string> kAll =
      Runnable({"avx512-amx", "avx512-bf16", "avx512-vnni", "avx512", "avx2-vnni", "avx2-zen", "avx2", "baseline",
                "neon-dot", "neon"});
  return with_extensions ? kAll : kPlain;
}

}  // namespace upflow::testing
