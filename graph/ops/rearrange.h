#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "graph/base/status.h"
#include "graph/ir/graph.h"

namespace upflow::ops {

struct Transpose {
  std::vector<int64_t> perm;  // Axis i of the result is axis perm[i] of the data.

  static Result<Transpose> Parse(const Attributes& attributes, size_t rank);
};

// DepthToSpace and SpaceToDepth, as a Transpose of the data seen with six axes.
struct BlockShuffle {
  Extents view;
  std::vector<int64_t> perm;

  static Result<BlockShuffle> Parse(const Node& node, ExtentsView dims);
};

}  // namespace upflow::ops
