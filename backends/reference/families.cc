#include "backends/reference/families.h"

namespace upflow::reference {
namespace {

constexpr std::span<const KernelDef> (*kFamilies[])() = {
    BinaryKernels, CastKernels, ConvKernels,      GeneratorKernels, IndexingKernels,
    MatMulKernels, NormKernels, RearrangeKernels, ReduceKernels,    ScaledDotProductAttentionKernels,
    UnaryKernels,
};

}  // namespace

const KernelDef* FindKernel(const Node& node) {
  for (const auto family : kFamilies) {
    for (const KernelDef& kernel : family()) {
      if (node.Is(kernel.name, kernel.domain)) return &kernel;
    }
  }
  return nullptr;
}

}  // namespace upflow::reference
