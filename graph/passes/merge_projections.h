#pragma once

#include "graph/ir/graph.h"

namespace upflow {

// Makes one product of a decoder's query, key and value projections, and one of its gate and up projections, by joining
// their constant weights. That suits a device on which each kernel is a call of a library. The graph has its types.
Status MergeProjections(Graph& graph);

}  // namespace upflow
