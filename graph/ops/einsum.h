#pragma once

#include <cstddef>
#include <span>
#include <vector>

#include "graph/base/status.h"
#include "graph/ir/attributes.h"

namespace upflow::ops {

// An equation with its letters, and the axes of its ellipsis, numbered from 0. An extent of 1 broadcasts.
struct Einsum {
  using Labels = std::vector<size_t>;  // One for each axis.
  std::vector<Labels> operands;
  Labels result;
  size_t label_count;

  static Result<Einsum> Parse(const Attributes& attributes, std::span<const size_t> ranks);
};

}  // namespace upflow::ops
