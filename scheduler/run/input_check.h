#pragma once

#include <span>

#include "graph/ir/graph.h"
#include "scheduler/memory/buffer.h"

namespace upflow {

// Checks each input's kind, type and shape, and that extents which share a symbol agree.
Status CheckInputs(const Graph& graph, std::span<const Buffer* const> inputs);

}  // namespace upflow
