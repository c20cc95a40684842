#pragma once

#include <memory>

#include "scheduler/structural/structural_op.h"

namespace upflow::structural {

using Made = Result<std::unique_ptr<StructuralOp>>;

Made MakeIf(const Node& node, const StructuralContext& context);
Made MakeLoop(const Node& node, const StructuralContext& context);
Made MakeScan(const Node& node, const StructuralContext& context);
// For the operators of sequences and optionals.
Made MakeContainerOp(const Node& node, const StructuralContext& context);

}  // namespace upflow::structural
