#include "scheduler/run/record.h"

#include <algorithm>

namespace upflow {

std::vector<size_t> Record::ArenaNeeds(const Plan& plan) const {
  std::vector<size_t> needs(addresses.size());
  for (SlotId slot = 0; slot < std::ssize(plan.slots); ++slot) {
    if (family->routing.homes[slot] == Home::kArena) needs[slot] = std::max<size_t>(sizes[slot], 1);
  }
  for (StepId step = 0; step < std::ssize(plan.steps); ++step) {
    if (instances[step] != nullptr) needs[WorkspaceOf(plan, step)] = instances[step]->workspace_size;
  }
  return needs;
}

}  // namespace upflow
