#pragma once

// Exporters give one name to extents that have nothing to do with each other, and ONNX Runtime never compares them.

#include "graph/ir/graph.h"

namespace upflow {

// Whether two extents of the inputs have one symbol.
bool SharesInputSymbols(const Graph& graph);

// These two are for a graph as it was loaded, and leave it as it is if its types cannot be inferred anew.

// Gives each extent of each input a symbol of its own.
void SeparateInputSymbols(Graph& graph);
// Extents with one name keep their symbol only if an operator needs them equal, broadcasts one against the other, or
// hands both to a loop. That is where fusions and kernels gain from knowing it.
void SeparateUnrelatedInputSymbols(Graph& graph);

}  // namespace upflow
