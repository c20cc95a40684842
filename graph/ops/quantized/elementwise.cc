#include "graph/ops/quantized/elementwise.h"

#include "graph/ops/definition.h"

namespace upflow::ops {

Result<QuantizedBinary> QuantizedBinary::Parse(AttributeReader& read) {
  return QuantizedBinary{.multiplies = read.node().op == kMul, .rounding = ReadRounding(read)};
}

Result<Types> QuantizedBinary::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(CheckPerTensorOperand(context, kA));
  UF_RETURN_IF_ERROR(CheckPerTensorOperand(context, kB));
  return InferRequantized(context, "Add", {}, {kA, kB}, kResultScale);
}

void QuantizedBinary::Decompose(Builder& b) const {
  const Expr real = b.Op(multiplies ? "Mul" : "Add", {Dequantized(b, kA), Dequantized(b, kB)});
  b.Output(0, Requantized(b, real, kResultScale, rounding));
}

namespace {

constexpr OpDef kOps[] = {
    Define<QuantizedBinary>({.name = QuantizedBinary::kAdd, .domain = kUpflowDomain, .max_inputs = 8}),
    Define<QuantizedBinary>({.name = QuantizedBinary::kMul, .domain = kUpflowDomain, .max_inputs = 8}),
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
