#pragma once

#include <map>
#include <string>
#include <vector>

#include "scheduler/plan/compile_options.h"
#include "scheduler/plan/plan.h"

namespace upflow {

enum class NodeRole : uint8_t {
  kKernel,
  kView,        // Unless a backend claims it.
  kArithmetic,  // Its shape rule computes its outputs.
  kStructural,
  kDeferred,  // A kernel whose structure is unknown until it runs.
};

// What a backend has claimed as one kernel.
struct Group {
  Device* device;
  std::vector<NodeId> nodes;  // Sorted.
  std::vector<ufb_binding> bindings;
  std::string recipe;
  bool prebuilt = false;
  std::vector<ufb_alias> aliases;
};

struct Placement {
  std::vector<NodeRole> roles;  // By node.
  std::vector<Group> groups;
  std::vector<Fallback> fallbacks;
  std::vector<std::shared_ptr<Device>> devices;
};

// Turns outputs that shape arithmetic fixes into constants, and offers the nodes that need kernels to their devices.
// What those decline is decomposed and offered to them again, and only then to the fallbacks. If a piece would fall
// back on a device that has a kernel for the whole node, the node does instead. So do nodes between fallbacks that
// are not worth their copies. For a device that is allowed float16, the graph is narrowed. The error lists all nodes
// that are left.
Result<Placement> Place(Graph& graph, const CompileOptions& options);

// Replaces these groups with one for each of their nodes.
Status Unfuse(const Graph& graph, const CompileOptions& options, const std::vector<size_t>& groups,
              Placement& placement);

}  // namespace upflow
