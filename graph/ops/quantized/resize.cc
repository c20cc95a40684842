#include "graph/ops/quantized/resize.h"

#include "graph/ops/definition.h"

namespace upflow::ops {

Result<QuantizedResize> QuantizedResize::Parse(AttributeReader& read) {
  return QuantizedResize{
      ReadSettings(read, {"antialias", "axes", "coordinate_transformation_mode", "cubic_coeff_a", "exclude_outside",
                          "extrapolation_value", "keep_aspect_ratio_policy", "mode", "nearest_mode"})};
}

Result<Types> QuantizedResize::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(CheckPerTensorOperand(context, kData));
  return InferRequantized(context, "Resize", sampling, {kData, kRegion, kScales, kSizes}, kResultScale);
}

void QuantizedResize::Decompose(Builder& b) const {
  const Expr real =
      b.Op("Resize", {Dequantized(b, kData), b.Input(kRegion), b.Input(kScales), b.Input(kSizes)}, sampling);
  b.Output(0, Requantized(b, real, kResultScale));
}

namespace {

constexpr OpDef kOps[] = {Define<QuantizedResize>(
    {.name = QuantizedResize::kName,
     .domain = kUpflowDomain,
     .max_inputs = 8,
     .value_inputs = Inputs(QuantizedResize::kRegion, QuantizedResize::kScales, QuantizedResize::kSizes)})};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
