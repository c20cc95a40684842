#pragma once

// Each family of kernels is one file with one table, and one line in families.cc.

#include <span>

#include "backends/reference/call.h"

namespace upflow::reference {

// Null if there is none.
const KernelDef* FindKernel(const Node& node);

std::span<const KernelDef> BinaryKernels();
std::span<const KernelDef> CastKernels();
std::span<const KernelDef> ConvKernels();
std::span<const KernelDef> FilterKernels();
std::span<const KernelDef> GeneratorKernels();
std::span<const KernelDef> HashKernels();
std::span<const KernelDef> IndexingKernels();
std::span<const KernelDef> LinearAlgebraKernels();
std::span<const KernelDef> MatMulKernels();
std::span<const KernelDef> MlFeatureKernels();
std::span<const KernelDef> MlModelKernels();
std::span<const KernelDef> NormKernels();
std::span<const KernelDef> QuantizationKernels();
std::span<const KernelDef> RandomKernels();
std::span<const KernelDef> RearrangeKernels();
std::span<const KernelDef> RecurrentKernels();
std::span<const KernelDef> ReduceKernels();
std::span<const KernelDef> RegexKernels();
std::span<const KernelDef> ResizeKernels();
std::span<const KernelDef> SamplingKernels();
std::span<const KernelDef> AttentionKernels();
std::span<const KernelDef> SignalKernels();
std::span<const KernelDef> TextKernels();
std::span<const KernelDef> TimeWarpingKernels();
std::span<const KernelDef> UnaryKernels();

}  // namespace upflow::reference
