#pragma once

#include <functional>

#include "graph/base/status.h"
#include "graph/ir/graph.h"

namespace upflow {

// Whether most of the node's work is products of float matrices.
bool IsFloatProduct(const Node& node);

// Mixed precision: float32 products compute in float16, and so does what follows them, unless it may need more range.
// Constants are converted, and Casts stand where the two types meet. The graph's ports keep their types, values keep
// their names, and bodies are left alone. A second pass changes only what has been added since the first.
Status NarrowToFloat16(Graph& graph, const std::function<bool(const Node&)>& may_narrow);

}  // namespace upflow
