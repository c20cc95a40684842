#pragma once

#include "graph/ir/graph.h"

namespace upflow::passes {

// Puts the taken branch in place of each If whose condition is a constant, and says whether there was one. The types of
// the new nodes must be inferred again.
bool InlineDecidedBranches(Graph& graph);

}  // namespace upflow::passes
