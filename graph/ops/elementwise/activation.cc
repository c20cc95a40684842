#include "graph/ops/elementwise/activation.h"

#include <algorithm>

namespace upflow::ops {
namespace {

struct Coefficient {
  std::string_view name;  // Empty if the operator has none.
  float if_absent;

  float Read(AttributeReader& read) const { return name.empty() ? 0 : read.Float(name, if_absent); }
};

struct Coefficients {
  std::string_view op;
  Coefficient alpha;
  Coefficient beta;
};

constexpr Coefficients kCoefficients[] = {
    {"Celu", {"alpha", 1}},
    {"Elu", {"alpha", 1}},
    {"HardSigmoid", {"alpha", 0.2F}, {"beta", 0.5F}},
    {"LeakyRelu", {"alpha", 0.01F}},
    {"Selu", {"alpha", 1.67326319217681884765625F}, {"gamma", 1.05070102214813232421875F}},
    {"Shrink", {"lambd", 0.5F}, {"bias", 0}},
    {"Swish", {"alpha", 1}},
    {"ThresholdedRelu", {"alpha", 1}},
};

Result<Types> InferPRelu(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kNumbers));
  if (AllRanked(context)) {
    UF_RETURN_IF_ERROR(RequireBroadcastsTo(*context.input(1).shape, *context.input(0).shape, "the slope"));
  }
  return LikeInput(context);
}

// Min(Max(x, input 1), input 2), so the upper bound wins where they cross. NaN passes through.
Result<Types> InferClip(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kNumbers));
  UF_RETURN_IF_ERROR(RequireScalar(context, 1));
  UF_RETURN_IF_ERROR(RequireScalar(context, 2));
  return LikeInput(context);
}

}  // namespace

Result<Activation> Activation::Parse(AttributeReader& read) {
  if (read.node().Is("Gelu"))
    return Activation{.tanh_approximation = read.Choice<bool>("approximate", {"none", "tanh"})};
  const auto* found = std::ranges::find(kCoefficients, read.node().op, &Coefficients::op);
  if (found == std::end(kCoefficients)) return Activation{};
  return Activation{.alpha = found->alpha.Read(read), .beta = found->beta.Read(read)};
}

Result<Types> Activation::Infer(const InferContext& context) const {
  return context.node.Is("Shrink") ? InferLikeInput<kNumbers>(context) : InferLikeInput<kFloats>(context);
}

namespace {

constexpr OpDef kOps[] = {
    Define<Activation>({.name = "Celu", .since_opset = 12}),
    {.name = "Clip", .max_inputs = 3, .infer = InferClip},
    Define<Activation>({.name = "Elu"}),
    Define<Activation>({.name = "Gelu", .since_opset = 20}),
    Define<Activation>({.name = "HardSigmoid"}),
    {.name = "HardSwish", .since_opset = 14, .infer = InferLikeInput<kFloats>},
    Define<Activation>({.name = "LeakyRelu"}),
    {.name = "Mish", .since_opset = 18, .infer = InferLikeInput<kFloats>},
    {.name = "PRelu", .since_opset = 7, .min_inputs = 2, .max_inputs = 2, .infer = InferPRelu},
    {.name = "Relu", .infer = InferLikeInput<kNumbers & ~kUnsigned>},
    Define<Activation>({.name = "Selu", .since_opset = 6}),
    Define<Activation>({.name = "Shrink", .since_opset = 9}),
    {.name = "Sigmoid", .infer = InferLikeInput<kFloats>},
    {.name = "Softplus", .infer = InferLikeInput<kFloats>},
    {.name = "Softsign", .infer = InferLikeInput<kFloats>},
    Define<Activation>({.name = "Swish", .since_opset = 24}),
    Define<Activation>({.name = "ThresholdedRelu", .since_opset = 10}),
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
