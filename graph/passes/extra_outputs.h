#pragma once

#include <span>
#include <string>

#include "graph/base/status.h"
#include "graph/ir/graph.h"

namespace upflow {

// Both append outputs, except for names that outputs have already. No later pass may remove or change an output.
Status AddOutputs(Graph& graph, std::span<const std::string> value_names);
void AddAllResultsAsOutputs(Graph& graph);

}  // namespace upflow
