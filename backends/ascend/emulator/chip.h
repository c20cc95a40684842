#pragma once

#include <cstdint>
#include <span>
#include <string_view>

namespace upflow::emulator {

struct Chip {
  const char* soc_name;
  bool has_bfloat16;
  bool has_float32_cube;  // Otherwise matrix products and convolutions go through float16.
  bool saturates;         // Arithmetic gives the largest finite value for Inf, and 0 for NaN.
  int64_t max_streams;
  int64_t max_events;
  uint64_t memory_bytes;
  std::span<const std::string_view> missing_operators;
};

// Both are fixed when a root folder's libraries are linked.
const Chip& TheChip();
int CannMajorVersion();

}  // namespace upflow::emulator
