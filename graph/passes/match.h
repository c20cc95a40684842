#pragma once

// What rules recognise small expressions with.

#include <array>
#include <cstdint>
#include <optional>
#include <utility>
#include <vector>

#include "graph/passes/rewriter.h"

namespace upflow::passes {

using Permutation = std::vector<int64_t>;

// The inputs of a commutative node, in both orders.
inline std::array<std::pair<ValueId, ValueId>, 2> BothOrders(const Node& node) {
  return {{{node.inputs[0], node.inputs[1]}, {node.inputs[1], node.inputs[0]}}};
}

// Types that lose nothing in a fused operator, whose constants and sums are float32.
bool IsAtMostFloat32(DType dtype);

// Whether `value` is a constant whose elements all equal `number`.
bool IsFilledWith(const Rewriter& graph, ValueId value, double number);

// A value, and a constant of one element that a node combines it with.
struct WithScalar {
  ValueId value;
  double scalar;
};
// `value` is x * scalar; a quotient counts too.
std::optional<WithScalar> MatchScaled(const Rewriter& graph, ValueId value);
// `value` is x + scalar.
std::optional<WithScalar> MatchShifted(const Rewriter& graph, ValueId value);

// What `value` is a view or an Expand of, or else itself.
ValueId SourceOfView(const Rewriter& graph, ValueId value);
ValueId Unexpanded(const Rewriter& graph, ValueId value);

// Of a Transpose whose input has a known rank.
Permutation PermutationOf(const Rewriter& graph, const Node& transpose);
// The one Transpose that does `first` and then `second`.
Permutation Compose(const Permutation& first, const Permutation& second);
Permutation IdentityPermutation(size_t rank);
// Swaps the last two axes.
Permutation MatrixTransposition(size_t rank);

}  // namespace upflow::passes
