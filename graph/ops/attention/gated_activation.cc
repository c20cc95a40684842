#include "graph/ops/attention/gated_activation.h"

#include <string>

namespace upflow::ops {
namespace {

const std::initializer_list<std::string_view> kActivations = {"silu", "gelu", "gelu_tanh"};

constexpr OpDef kOps[] = {
    Define<GatedActivation>({.name = "GatedActivation", .domain = kUpflowDomain, .min_inputs = 2, .max_inputs = 2})};
const Registration kRegistration(kOps);

}  // namespace

Result<GatedActivation> GatedActivation::Parse(AttributeReader& read) {
  return GatedActivation{read.Choice<Activation>("activation", kActivations)};
}

Attributes GatedActivation::ToAttributes() const {
  return Attributes().Set("activation", std::string(kActivations.begin()[static_cast<int>(activation)]));
}

Result<Types> GatedActivation::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kFloats));
  if (AllRanked(context)) UF_RETURN_IF_ERROR(RequireShape(context, 1, *context.input(0).shape));
  return LikeInput(context);
}

void GatedActivation::Decompose(Builder& b) const {
  const Expr gate = b.Input(0);
  const std::string approximate = activation == Activation::kGeluTanh ? "tanh" : "none";
  // As exporters spell it, and as backends that lack this operator therefore know it.
  const Expr activated = activation == Activation::kSilu ? b.Op("Mul", {gate, b.Op("Sigmoid", {gate})})
                                                         : b.Op("Gelu", {gate}, {{"approximate", approximate}});
  b.Output(0, b.Op("Mul", {activated, b.Input(1)}));
}

}  // namespace upflow::ops
