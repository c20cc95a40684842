#pragma once

#include <vector>

#include "scheduler/plan/placement.h"

namespace upflow {

// A slot that is yet to be filled from the graph's constant.
struct ConstantNeed {
  SlotId slot;
  StepId packed_for = kNoStep;
  int32_t operand = 0;  // Of that step.
};

// What the steps of a plan still lack.
struct Lowering {
  struct KernelNeed {
    StepId step;
    int group;  // -1 for a layout conversion.
  };
  std::vector<BuildRequest> requests;
  std::vector<KernelNeed> kernels;  // By request.
  std::vector<ConstantNeed> constants;
  std::vector<ValueId> baked;
};

// Writes the slots, steps, inputs and outputs of `plan` from its graph, with the copies and layout conversions that
// neighbouring kernels need. Steps are in an order in which they can run.
Result<Lowering> Lower(const Placement& placement, Plan& plan);

}  // namespace upflow
