#pragma once

#include <cstdint>

namespace upflow::cli {

struct Peak {
  uint32_t threads;
  double gflops;                // Of float32 multiply-adds in registers.
  double gigabytes_per_second;  // Of reading main memory.
};

// Takes about half a second. 0 `threads` means every core that the process may use.
Peak MeasureHostPeak(uint32_t threads);

}  // namespace upflow::cli
