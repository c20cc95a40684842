#pragma once

#include <string_view>

namespace upflow::testing {

// How far off a float32 product may be, relative to the largest result, if a device's options ask for less than exact
// precision; else 0. These are the figures of docs/ascend.md.
template <class Options>
double ToleranceAskedFor(const Options& options) {
  for (const auto& option : options) {
    if (std::string_view(option.key) != "precision") continue;
    if (std::string_view(option.value) == "hf32") return 2e-3;
    if (std::string_view(option.value) == "fp16") return 4e-3;
  }
  return 0;
}

}  // namespace upflow::testing
