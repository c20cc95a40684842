#pragma once

#include <algorithm>
#include <atomic>
#include <cstdint>

#include "scheduler/queue/admission.h"

namespace upflow {

// Guesses a run's memory from the size of its inputs, by the largest that have made a small run. Racing updates only
// make the guess worse.
class FootprintEstimate {
 public:
  uint64_t For(int64_t input_count) const {
    return input_count <= small_up_to_.load(std::memory_order_relaxed) ? bytes_.load(std::memory_order_relaxed)
                                                                       : Admission::kUnknown;
  }

  void Note(int64_t input_count, uint64_t bytes) {
    const int64_t known = small_up_to_.load(std::memory_order_relaxed);
    const uint64_t known_bytes = bytes_.load(std::memory_order_relaxed);
    if (bytes > Admission::kAllowance) {
      if (input_count <= known) small_up_to_ = input_count - 1;
    } else if (input_count >= known ? input_count > known || bytes != known_bytes : bytes > known_bytes) {
      small_up_to_ = std::max(known, input_count);
      bytes_ = bytes;
    }
  }

 private:
  std::atomic<int64_t> small_up_to_ = -1;  // Elements of all inputs.
  std::atomic<uint64_t> bytes_;
};

}  // namespace upflow
