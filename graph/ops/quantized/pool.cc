#include "graph/ops/quantized/pool.h"

#include "graph/ops/definition.h"

namespace upflow::ops {
namespace {

constexpr std::string_view kPools[] = {"AveragePool", "GlobalAveragePool", "MaxPool"};

std::string_view NameOf(QuantizedPool::Kind kind) { return kPools[static_cast<size_t>(kind)]; }

}  // namespace

Result<QuantizedPool> QuantizedPool::Parse(AttributeReader& read) {
  return QuantizedPool{.kind = read.Choice<Kind>("pool", {kPools[0], kPools[1], kPools[2]}),
                       .window = ReadSettings(read, {"auto_pad", "ceil_mode", "count_include_pad", "dilations",
                                                     "kernel_shape", "pads", "storage_order", "strides"}),
                       .rounding = ReadRounding(read)};
}

Result<Types> QuantizedPool::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(CheckPerTensorOperand(context, kData));
  return InferRequantized(context, NameOf(kind), window, {kData}, kResultScale);
}

double QuantizedPool::Flops(const Work& work) const {
  if (kind == Kind::kGlobalAverage) return Work::Count(work.inputs[kData]);
  return work.results() * Work::Count(*work.node.attributes.Ints("kernel_shape"));
}

void QuantizedPool::Decompose(Builder& b) const {
  b.Output(0, Requantized(b, b.Op(NameOf(kind), {Dequantized(b, kData)}, window), kResultScale, rounding));
}

namespace {

constexpr OpDef kOps[] = {
    Define<QuantizedPool>({.name = QuantizedPool::kName, .domain = kUpflowDomain, .max_inputs = 5})};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
