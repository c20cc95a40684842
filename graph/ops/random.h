#pragma once

#include <cstdint>
#include <optional>

#include "graph/base/status.h"
#include "graph/ir/graph.h"

namespace upflow::ops {

// The random operators, and Dropout. Each reads the parameters of its own distribution.
struct Random {
  std::optional<uint32_t> seed;
  double mean;
  double scale;
  double low;
  double high;

  static Result<Random> Parse(const Node& node);
};

}  // namespace upflow::ops
