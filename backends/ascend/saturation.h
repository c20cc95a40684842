#pragma once

#include <vector>

#include "graph/ir/graph.h"

namespace upflow::ascend {

// By NodeId: the arithmetic that carries an infinite constant, such as a mask, on to an output of the graph. A chip
// whose floats saturate would give a finite number there. A mask that only a Softmax sees does not count.
std::vector<bool> NodesThatOutputInfinity(const Graph& graph);

}  // namespace upflow::ascend
