#pragma once

#include <span>
#include <vector>

#include "scheduler/run/routing.h"

namespace upflow {

// What can lie in an arena: the slots, and after them the workspace of each step.
using ArenaItem = size_t;
inline ArenaItem WorkspaceOf(const Plan& plan, StepId step) { return plan.slots.size() + step; }

// Where the intermediates and workspaces of a run lie. It serves any shapes for which each fits its place.
struct ArenaPlan {
  struct Extent {
    Device* space;
    Allocator* allocator;
    size_t size = 0;
  };
  struct Place {
    int arena = -1;  // None.
    size_t offset = 0;
    size_t capacity = 0;
  };

  std::vector<Extent> arenas;  // One for each memory.
  std::vector<Place> places;   // By item.
};

// Gives an offset to each item whose capacity is not 0. Two share bytes only if one is dead before the other is born
// in every order that the flow graph allows.
ArenaPlan PlanArenas(const Plan& plan, const Routing& routing, std::span<const size_t> capacities);

}  // namespace upflow
