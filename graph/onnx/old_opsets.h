#pragma once

// An operator's definition knows only its newest form. Nodes of older opsets are respelled here, as they are loaded.

#include <string_view>

#include "graph/base/status.h"
#include "graph/ir/graph.h"
#include "graph/ops/op.h"

namespace upflow::onnx {

// The model's opset, but at least 7, the oldest that definitions and function bodies are looked up by.
int WorkingOpset(std::string_view domain, int opset);

// What a node of this opset is once it is upgraded, perhaps under another name. Null if there is no definition.
const OpDef* FindUpgradedOp(std::string_view domain, std::string_view name, int opset);

// Refuses an attribute that the node's operator does not have, since ignoring it might change the result.
Status CheckAttributeNames(const Node& node);

// Checks that, and respells a node that has its inputs and outputs, but is not in the graph yet. It may add nodes
// before it. The node's opset stays one in which its form is valid, for the sake of backends that ask.
Status Upgrade(Graph& graph, Node& node);

}  // namespace upflow::onnx
