#include "graph/ops/quantized/concat.h"

#include <vector>

#include "graph/ops/definition.h"

namespace upflow::ops {

Result<QuantizedConcat> QuantizedConcat::Parse(AttributeReader& read) {
  return QuantizedConcat{.axis = read.Int("axis")};
}

Result<Types> QuantizedConcat::Infer(const InferContext& context) const {
  std::vector<size_t> parts;
  for (size_t part = kFirstPart; part < context.input_count(); part += 3) {
    UF_RETURN_IF_ERROR(CheckPerTensorOperand(context, part));
    parts.push_back(part);
  }
  return InferRequantized(context, "Concat", {{"axis", axis}}, parts, kResultScale);
}

void QuantizedConcat::Decompose(Builder& b) const {
  std::vector<Expr> parts;
  for (size_t part = kFirstPart; b.has_input(part); part += 3) parts.push_back(Dequantized(b, part));
  b.Output(0, Requantized(b, b.Op("Concat", parts, {{"axis", axis}}), kResultScale));
}

namespace {

constexpr OpDef kOps[] = {Define<QuantizedConcat>(
    {.name = QuantizedConcat::kName, .domain = kUpflowDomain, .min_inputs = 5, .max_inputs = kVariadic})};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
