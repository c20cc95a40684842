#pragma once

#include <optional>
#include <vector>

#include "graph/ir/graph.h"
#include "graph/passes/simplify.h"

namespace upflow::passes {

// Tensors above this many elements count as weights, which are worth not copying.
inline constexpr int64_t kLargestSmallTensor = 1 << 18;

// The outputs of an inferred node whose inputs are all constants. Nothing if they would be much larger than those, or
// slow to compute, or if computing them fails: that is for a run to report.
std::optional<std::vector<Tensor>> FoldNode(const Graph& graph, const Node& node, const Evaluator& evaluate);

}  // namespace upflow::passes
