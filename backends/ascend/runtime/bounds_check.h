#pragma once

#include <cstdint>

#include "graph/base/status.h"

namespace upflow::ascend {

// The hardware traps neither on a bad index nor on a zero divisor. So a kernel reports the least and the greatest of
// some integers, and the host judges them when it next waits.
struct BoundsCheck {
  enum class Of : uint8_t {
    kIndices,       // Negative ones count from the end.
    kPositions,     // Indices that cannot be negative.
    kZeroDivisors,  // 1 where a divisor is 0, else 0.
    kBadLogits,     // 1 where a row of them has no softmax, else 0.
  };

  Of subject;
  int64_t extent = 0;  // Of the indexed axis.

  Status Judge(int64_t lowest, int64_t highest) const {
    if (subject == Of::kZeroDivisors) return highest == 0 ? Ok() : InvalidArgument("integer division by zero");
    if (subject == Of::kBadLogits) {
      return highest == 0 ? Ok()
                          : InvalidArgument(
                                "a row of the logits is no distribution: it needs a finite entry, and no NaN or +inf");
    }
    const int64_t first = subject == Of::kIndices ? -extent : 0;
    if (lowest >= first && highest < extent) return Ok();
    return OutOfRange("an index is {}, but its axis accepts {} to {}", highest >= extent ? highest : lowest, first,
                      extent - 1);
  }
};

}  // namespace upflow::ascend
