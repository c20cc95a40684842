#pragma once

// Each family of operators is one file with one table, and one line in registry.cc.

#include <span>

#include "graph/ops/op.h"

namespace upflow::ops {

std::span<const OpDef> ControlFlowOps();
std::span<const OpDef> ConvOps();
std::span<const OpDef> DimsOps();
std::span<const OpDef> ElementwiseOps();
std::span<const OpDef> FilterOps();
std::span<const OpDef> GeneratorOps();
std::span<const OpDef> IndexingOps();
std::span<const OpDef> LinearAlgebraOps();
std::span<const OpDef> MatMulOps();
std::span<const OpDef> MlFeatureOps();
std::span<const OpDef> MlModelOps();
std::span<const OpDef> NormOps();
std::span<const OpDef> RandomOps();
std::span<const OpDef> RearrangeOps();
std::span<const OpDef> RecurrentOps();
std::span<const OpDef> ReduceOps();
std::span<const OpDef> ReshapeOps();
std::span<const OpDef> ResizeOps();
std::span<const OpDef> SamplingOps();
std::span<const OpDef> SequenceOps();
std::span<const OpDef> SignalOps();
std::span<const OpDef> SliceOps();
std::span<const OpDef> TextOps();

}  // namespace upflow::ops
