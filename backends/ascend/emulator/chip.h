#pragma once

#include <cstdint>
#include <string_view>

namespace upflow::emulator {

// A bit each, so that a rule can name several.
enum Series : uint8_t { kA2 = 1, k950 = 2, k310P = 4, k310B = 8 };

struct Chip {
  const char* soc_name;
  Series series;
  bool has_bfloat16;
  bool has_float32_cube;  // Otherwise matrix products and convolutions go through float16.
  bool saturates;         // Arithmetic gives the largest finite value for Inf, and 0 for NaN.
  int64_t max_streams;
  int64_t max_events;
  uint64_t memory_bytes;
};

// Both are fixed when a root folder's libraries are linked.
Series TheSeries();
int CannMajorVersion();

const Chip& TheChip();
inline bool ChipIs(int series) { return (TheSeries() & series) != 0; }

// The code with which phase 1 of an aclnn operator says that this chip has no kernel for it; 0 if it has one.
int32_t CodeForMissingKernel(std::string_view name);

}  // namespace upflow::emulator
