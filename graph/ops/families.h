#pragma once

// Each family of operators is one file with one table, and one line in registry.cc.

#include <span>

#include "graph/ops/op.h"

namespace upflow::ops {

std::span<const OpDef> ControlFlowOps();
std::span<const OpDef> DimsOps();
std::span<const OpDef> SequenceOps();
std::span<const OpDef> ScaledDotProductAttentionOps();

}  // namespace upflow::ops
