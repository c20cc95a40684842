#pragma once

// Which nodes one kernel of block-quantised products takes.

#include <vector>

#include "backends/cpu/tuned/fusion.h"

namespace upflow::cpu {

// A result of the kernel: one product and its epilogue, or the activation of one product times another.
struct Projection {
  std::vector<NodeId> products;  // The gate is first.
  Fusion fusion;
};

// That of the product `id`, and those of the others that read the same input in the same way, such as a layer's
// queries, keys and values. They share the rounding of that input, and one parallel loop.
std::vector<Projection> MatchProjections(const Scope& scope, NodeId id);

}  // namespace upflow::cpu
