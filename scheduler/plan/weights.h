#pragma once

#include <memory>
#include <span>
#include <vector>

#include "scheduler/plan/lowering.h"

namespace upflow {

// Where a plan's weights have gone. Strings are not among them: those stay in the graph.
struct PlacedWeights {
  struct Filled {
    SlotId slot;
    bool is_original;  // The model's own bytes, which count against no memory limit.
  };
  std::vector<Filled> slots;
  std::vector<ValueId> released;  // The plan's graph no longer has these constants.
};

// What one of those slots held.
struct WeightBytes {
  std::span<const std::byte> bytes;
  bool is_original;
};

// Fills the constant slots: packed, converted and uploaded as their kernels want. Each large constant leaves the graph
// as soon as it has all its forms, so that loading never holds the weights twice.
Result<PlacedWeights> PlaceWeights(const Lowering& lowering, Plan& plan);

// Fills them as they were; released constants have no data in the graph. With an `owner` of the bytes, those for the
// host are not copied.
Status RestoreWeights(const Lowering& lowering, std::span<const WeightBytes> weights,
                      const std::shared_ptr<const void>& owner, Plan& plan);

// For a node whose bodies have been compiled, and have their weights in plans of their own.
void DropWeightsOfBodies(Node& node);

}  // namespace upflow
