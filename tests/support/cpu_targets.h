#pragma once

#include <string>
#include <vector>

namespace upflow::testing {

// The values of the CPU's option `target` that this machine runs, best first. Those with extensions, such as
// "avx512-vnni", generate other code than their plain forms only for products of bytes or of bfloat16.
const std::vector<std::string>& CpuTargets(bool with_extensions);

}  // namespace upflow::testing
