#pragma once

#include <memory>
#include <vector>

#include "scheduler/plan/placement.h"
#include "scheduler/plan/weights.h"

namespace upflow {

// What went into a plan besides its graph.
struct Decisions {
  const Plan* plan = nullptr;
  Placement placement;
  Digest kernels;  // Of all build keys.
  bool has_unfused = false;
  PlacedWeights weights;
  std::vector<Decisions> bodies;  // In the order in which they are compiled.
};

// All that it takes to make that plan again, with no pass, partition or packing.
struct PlanRecipe {
  Graph graph;  // Released constants have no data.
  Placement placement;
  Digest kernels;
  std::vector<WeightBytes> weights;
  std::vector<PlanRecipe> bodies;
};

// Place, lower, build, group. The graph's types must be inferred.
Result<std::unique_ptr<const Plan>> CompilePlan(Graph graph, const CompileOptions& options, Decisions& decisions);

// See RestoreWeights() for `owner_of_weights`.
Result<std::unique_ptr<const Plan>> RestorePlan(PlanRecipe recipe, const std::shared_ptr<const void>& owner_of_weights,
                                                const CompileOptions& options);

}  // namespace upflow
