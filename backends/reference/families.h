#pragma once

// Each family of kernels is one file with one table, and one line in families.cc.

#include <span>

#include "backends/reference/call.h"

namespace upflow::reference {

// Null if there is none.
const KernelDef* FindKernel(const Node& node);

std::span<const KernelDef> ScaledDotProductAttentionKernels();

}  // namespace upflow::reference
