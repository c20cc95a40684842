#pragma once

#include <string_view>
#include <vector>

#include "scheduler/plan/placement.h"

namespace upflow {

// The reason of the fallback of such a node.
inline constexpr std::string_view kNotWorthCopies =
    "its neighbours fall back, and the copies would cost more than it saves";

// An island is a set of a device's kernels that pass values to each other. If a run would keep coming back to the
// device from its fallbacks, this gives the nodes of the islands whose copies and waits cost more than they save.
std::vector<NodeId> NodesNotWorthCopies(const Graph& graph, const Placement& placement, const CompileOptions& options);

}  // namespace upflow
