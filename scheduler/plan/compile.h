#pragma once

#include <memory>

#include "scheduler/plan/placement.h"

namespace upflow {

// What went into a plan besides its graph.
struct Decisions {
  Placement placement;
  Digest kernels;  // Of all build keys.
  bool has_unfused = false;
  std::vector<SlotId> weights;
  std::vector<ValueId> released_constants;  // The plan's graph no longer has these.
};

// Place, lower, build, group. The graph's types must be inferred.
Result<std::unique_ptr<const Plan>> CompilePlan(Graph graph, const CompileOptions& options, Decisions& decisions);

// The same plan again, given the contents of `decisions.weights`. In `graph`, released constants have no data.
Result<std::unique_ptr<const Plan>> RestorePlan(Graph graph, Decisions& decisions,
                                                std::span<const std::shared_ptr<Storage>> weights,
                                                const CompileOptions& options);

}  // namespace upflow
