#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>

#include "graph/base/status.h"
#include "graph/ir/graph.h"

namespace upflow::ops {

// The last axis of a signal holds its real and, if it has two entries, imaginary parts.
struct Dft {
  size_t axis;
  bool inverse;
  bool one_sided;  // The spectrum has only the frequencies up to half the length, and the signal is real.

  // `axis` is the value of input 2, if the node has it.
  static Result<Dft> Parse(const Node& node, size_t rank, std::optional<int64_t> axis);
};

}  // namespace upflow::ops
