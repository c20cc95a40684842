#pragma once

#include <optional>
#include <vector>

#include "graph/ir/graph.h"
#include "graph/passes/simplify.h"

namespace upflow::passes {

// Tensors above this many elements count as weights, which are worth not copying.
inline constexpr int64_t kLargestSmallTensor = 1 << 18;

// Evaluates the nodes of one model whose inputs are all constants. The time and memory that all of them take together
// stay in proportion to the model's weights, so a small file cannot keep a load busy.
class Folder {
 public:
  Folder(const Graph& model, const Evaluator& evaluate);

  // The outputs of an inferred node. Nothing if they would be much larger than its inputs, or slow to compute, or if
  // computing them fails: that is for a run to report.
  std::optional<std::vector<Tensor>> Fold(const Graph& graph, const Node& node);

 private:
  const Evaluator& evaluate_;
  double budget_;  // In elements read and written.
};

}  // namespace upflow::passes
