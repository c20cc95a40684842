#pragma once

#include <span>
#include <vector>

#include "graph/base/status.h"
#include "graph/ir/graph.h"
#include "graph/ops/op.h"

namespace upflow {

// Replaces each of these nodes, given in order, with its decomposition, where it has one that applies. Types stay
// inferred. Gives the operators that were decomposed; if there are none, the graph is as it was.
Result<std::vector<const OpDef*>> Decompose(Graph& graph, std::span<const NodeId> nodes);

}  // namespace upflow
