#include "backends/reference/families.h"

namespace upflow::reference {
namespace {

constexpr std::span<const KernelDef> (*kFamilies[])() = {
    BinaryKernels,   CastKernels,          ConvKernels,   FilterKernels,    GeneratorKernels,
    IndexingKernels, LinearAlgebraKernels, MatMulKernels, MlFeatureKernels, MlModelKernels,
    NormKernels,     QuantizationKernels,  RandomKernels, RearrangeKernels, RecurrentKernels,
    ReduceKernels,   RegexKernels,         ResizeKernels, SamplingKernels,  AttentionKernels,
    SignalKernels,   TextKernels,          UnaryKernels,  HashKernels,      TimeWarpingKernels,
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
