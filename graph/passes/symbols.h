#pragma once

#include <span>

#include "graph/ir/graph.h"
#include "graph/passes/rewriter.h"

namespace upflow::passes {

// Solves the equations that make an extent of an input equal to another or to a number, and says whether there were
// any. Only the inputs' types change: the rest must be inferred again.
bool UnifyInputSymbols(Graph& graph, std::span<const Equation> equations);

}  // namespace upflow::passes
