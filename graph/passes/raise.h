#pragma once

// Passes that raise spelled-out groups to operators which stay whole until placement. Unlike rules they run only once,
// so what a device has declined is not raised again. They leave dead nodes behind.

#include "graph/ir/graph.h"

namespace upflow::passes {

// Moves QuantizeLinear and DequantizeLinear past operators that only rearrange or pick elements, and cancels those that
// meet. It goes before the next.
void MoveBytesNotFloats(Graph& graph);

// DequantizeLinear -> operator -> QuantizeLinear, the QLinear operators, and MatMulInteger with its scaling. This comes
// before constant folding, which would turn the weights into floats. Types are left for the next sweep to infer.
void RaiseQuantizedGroups(Graph& graph);

// An Add, and a layer or RMS normalisation of its result.
void RaiseResidualNorms(Graph& graph);

}  // namespace upflow::passes
