#include "scheduler/structural/structural_op.h"

#include "scheduler/structural/families.h"
#include "scheduler/structural/host_op.h"

namespace upflow {

Result<std::unique_ptr<StructuralOp>> MakeStructuralOp(const Node& node, const StructuralContext& context) {
  if (node.custom_op != nullptr) return MakeHostCall(node, context);
  if (node.Is("If")) return structural::MakeIf(node, context);
  if (node.Is("Loop")) return structural::MakeLoop(node, context);
  if (node.Is("Scan")) return structural::MakeScan(node, context);
  return structural::MakeContainerOp(node, context);
}

}  // namespace upflow
