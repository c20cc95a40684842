#pragma once

#include <memory>
#include <vector>

#include "scheduler/run/compiled_gather.h"

namespace upflow {

// What a run is handed to build the kernels whose structure is unknown until then.
class Compiler {
 public:
  virtual ~Compiler() = default;
  // The result compiles the step's node for the inputs that it meets. It may outlive this.
  virtual std::unique_ptr<StructuralOp> Defer(const Plan& plan, const Step& step) const = 0;
};

// What the runs of a plan call besides its kernels.
struct Callees {
  CompiledGather gather;
  std::vector<std::unique_ptr<const StructuralOp>> by_step;  // For the structural ones.
};

}  // namespace upflow
