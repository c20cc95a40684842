#pragma once

#include <string_view>

#include "graph/base/status.h"
#include "graph/ir/graph.h"

namespace upflow::onnx {

// The opset by which the runtime treats an operator: the model's, but at least 7, the oldest that our rules know.
int WorkingOpset(std::string_view domain, int opset);

// Respells the attributes and inputs of a node of an opset below 7 as that one has them. May add nodes to the graph.
Status UpgradeOldNode(Graph& graph, Node& node, int old_opset);

}  // namespace upflow::onnx
