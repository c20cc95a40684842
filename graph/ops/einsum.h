#pragma once

#include <cstddef>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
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

  // Whether summing over all labels at once costs no more than it must. Devices decline any other, and get its steps.
  bool IsOneStep() const;
  // The same equation with every label as a letter. Nothing if there are more labels than letters.
  std::optional<std::string> Spelled() const;
};

// One step of a contraction. `inputs` count through the operands, and then on through the results of earlier steps.
struct EinsumStep {
  std::vector<size_t> inputs;
  Einsum equation;  // With the labels of the whole.
};

// Steps of one or two operands, of which the last gives the result. Diagonals, and sums that concern one operand, come
// first; then products of pairs, in the order that needs the fewest multiplications for the labels' `extents`.
std::vector<EinsumStep> PlanContraction(const Einsum& einsum, std::span<const int64_t> extents);

}  // namespace upflow::ops
