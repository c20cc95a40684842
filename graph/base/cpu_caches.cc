#include "graph/base/cpu_caches.h"

#include <fmt/format.h>

#include <algorithm>
#include <bit>
#include <charconv>

#include "graph/base/system_file.h"

namespace upflow {
namespace {

// The mask is hexadecimal, in groups between commas.
int CountOfCpus(const std::string& mask) {
  int count = 0;
  for (const char& digit : mask) {
    unsigned bits = 0;
    std::from_chars(&digit, &digit + 1, bits, 16);
    count += std::popcount(bits);
  }
  return count;
}

}  // namespace

std::optional<uint64_t> DataCacheOfEachThread(int cpu, uint64_t level, const std::string& root) {
  for (int index = 0;; ++index) {
    const auto read = [&](std::string_view name) {
      return ReadSystemFile(fmt::format("{}/sys/devices/system/cpu/cpu{}/cache/index{}/{}", root, cpu, index, name));
    };
    const std::optional<uint64_t> found = NumberAfter("\n", read("level"));
    if (!found) return std::nullopt;
    if (found != level || read("type").starts_with("\nInstruction")) continue;
    const std::optional<uint64_t> kibibytes = NumberAfter("\n", read("size"));
    if (!kibibytes) return std::nullopt;
    return (*kibibytes << 10) / std::max(CountOfCpus(read("shared_cpu_map")), 1);
  }
}

}  // namespace upflow
