#include "scheduler/structural/structural_op.h"

namespace upflow {

Result<std::unique_ptr<StructuralOp>> MakeStructuralOp(const Node& node, const StructuralContext& /*context*/) {
  return Unsupported("the scheduler cannot run {}", node.op);
}

}  // namespace upflow
