#pragma once

#include "graph/ir/graph.h"

namespace upflow::passes {

// Drops the nodes, optional results and values that no output depends on, and renumbers the values that remain.
void RemoveDeadCode(Graph& graph);

}  // namespace upflow::passes
