#pragma once

#include <functional>
#include <span>
#include <vector>

#include "graph/base/status.h"
#include "graph/ir/graph.h"
#include "graph/ops/op.h"

namespace upflow {

// Computes a node's outputs; absent inputs are null. The scheduler supplies it, from the reference backend.
using Evaluator = std::function<Result<std::vector<Tensor>>(const Node& node, std::span<const Tensor* const> inputs)>;

// The device-neutral passes, over the graph and its bodies. They keep results, ports and node order valid, and types
// inferred. Extents of inputs that the operators prove equal end up as one symbol, which each run then checks.
Status Simplify(Graph& graph, const Evaluator& evaluate);

// Tidies up after Decompose(), without raising the pieces to any of the `declined` operators again.
Status SimplifyPieces(Graph& graph, const Evaluator& evaluate, std::span<const OpDef* const> declined);

}  // namespace upflow
