#pragma once

// Each family of operators is one file with one table, and one line in registry.cc.

#include <span>

#include "graph/ops/op.h"

namespace upflow::ops {

std::span<const OpDef> ControlFlowOps();
std::span<const OpDef> ConvOps();
std::span<const OpDef> DimsOps();
std::span<const OpDef> ElementwiseOps();
std::span<const OpDef> GeneratorOps();
std::span<const OpDef> IndexingOps();
std::span<const OpDef> MatMulOps();
std::span<const OpDef> NormOps();
std::span<const OpDef> RearrangeOps();
std::span<const OpDef> ReduceOps();
std::span<const OpDef> ReshapeOps();
std::span<const OpDef> ScaledDotProductAttentionOps();
std::span<const OpDef> SequenceOps();
std::span<const OpDef> SliceOps();

}  // namespace upflow::ops
