#pragma once

#include <cstdint>
#include <optional>
#include <string>

namespace upflow {

// The bytes of the cache at `level` that fall to one hardware thread of `cpu`, when all that share it are busy. `root`
// stands for "/". Nothing if Linux does not say.
std::optional<uint64_t> DataCacheOfEachThread(int cpu, uint64_t level, const std::string& root = "");

}  // namespace upflow
