#pragma once

#include <optional>
#include <span>
#include <string_view>

#include "backends/ascend/operators/operator.h"
#include "backends/kit/backend.h"

namespace upflow::ascend {

// Nodes that one CANN call computes.
struct Fusion {
  std::string_view name;
  // The nodes of the pattern that starts at `first`, and any layouts that it wants.
  std::optional<kit::Claim> (*match)(const kit::Partition& partition, NodeId first);
  // Gives output 0 of the last node.
  Array (*lower)(std::span<const Op> ops);
  // A call that some releases of CANN lack. It is looked for first, as a claim may have no shapes to be tried with.
  AclnnFunction needs;
  bool has_compiled_form = false;
  // For the constants that `match` binds with UFB_USE_PACKED.
  Status (*pack)(const Graph& kernel, const Chip& chip, ValueId value, const Tensor& constant,
                 const kit::Reserve& reserve) = nullptr;
};

// In order of preference.
std::span<const Fusion> Fusions();

}  // namespace upflow::ascend
