#include "graph/ops/elementwise/activation.h"

#include <algorithm>
#include <numbers>

#include "graph/ops/formula.h"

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

Expr IfAbove(Builder& b, Expr x, double threshold, Expr above, Expr otherwise) {
  return b.Op("Where", {b.Op("Greater", {x, Like(b, x, threshold)}), above, otherwise});
}

Expr ScaledElu(Builder& b, Expr x, double alpha, double input_scale) {
  return IfAbove(b, x, 0, x, Times(b, Plus(b, b.Op("Exp", {Times(b, x, input_scale)}), -1), alpha));
}

Expr Ramp(Builder& b, Expr x, double slope, double offset) {
  return b.Op("Clip", {Plus(b, Times(b, x, slope), offset), Like(b, x, 0), Like(b, x, 1)});
}

Expr Celu(Builder& b, Expr x, const Activation& op) { return ScaledElu(b, x, op.alpha, 1.0 / op.alpha); }
Expr Elu(Builder& b, Expr x, const Activation& op) { return ScaledElu(b, x, op.alpha, 1); }
Expr Selu(Builder& b, Expr x, const Activation& op) { return Times(b, ScaledElu(b, x, op.alpha, 1), op.beta); }
Expr HardSigmoid(Builder& b, Expr x, const Activation& op) { return Ramp(b, x, op.alpha, op.beta); }
Expr HardSwish(Builder& b, Expr x, const Activation& /*op*/) { return b.Op("Mul", {x, Ramp(b, x, 1.0 / 6, 0.5)}); }

Expr Gelu(Builder& b, Expr x, const Activation& op) {
  using std::numbers::sqrt2;
  Expr sign;
  if (op.tanh_approximation) {
    const Expr cubic = b.Op("Add", {x, Times(b, b.Op("Mul", {b.Op("Mul", {x, x}), x}), 0.044715)});
    sign = b.Op("Tanh", {Times(b, cubic, sqrt2 * std::numbers::inv_sqrtpi)});
  } else {
    sign = b.Op("Erf", {Times(b, x, 1 / sqrt2)});
  }
  return b.Op("Mul", {Times(b, x, 0.5), Plus(b, sign, 1)});
}

Expr Mish(Builder& b, Expr x, const Activation& /*op*/) {
  return b.Op("Mul", {x, b.Op("Tanh", {b.Op("Softplus", {x})})});
}

Expr Shrink(Builder& b, Expr x, const Activation& op) {
  const Expr upper = IfAbove(b, x, op.alpha, Plus(b, x, -op.beta), Like(b, x, 0));
  return b.Op("Where", {b.Op("Less", {x, Like(b, x, -op.alpha)}), Plus(b, x, op.beta), upper});
}

// In the form whose exponential cannot overflow.
Expr Softplus(Builder& b, Expr x, const Activation& /*op*/) {
  const Expr rest = b.Op("Log", {Plus(b, b.Op("Exp", {b.Op("Neg", {b.Op("Abs", {x})})}), 1)});
  return b.Op("Add", {b.Op("Relu", {x}), rest});
}

Expr Softsign(Builder& b, Expr x, const Activation& /*op*/) { return b.Op("Div", {x, Plus(b, b.Op("Abs", {x}), 1)}); }

Expr Swish(Builder& b, Expr x, const Activation& op) {
  return b.Op("Mul", {x, b.Op("Sigmoid", {Times(b, x, op.alpha)})});
}

Expr ThresholdedRelu(Builder& b, Expr x, const Activation& op) { return IfAbove(b, x, op.alpha, x, Like(b, x, 0)); }

template <Expr (*kFormula)(Builder&, Expr, const Activation&)>
void OnReals(Builder& b) {
  OutputLikeInput(b, kFormula(b, AsReal(b, b.Input(0)), As<Activation>(b.node())));
}

void DecomposePRelu(Builder& b) {
  const Expr x = b.Input(0);
  b.Output(0, b.Op("Where", {b.Op("Less", {x, Like(b, x, 0)}), b.Op("Mul", {x, b.Input(1)}), x}));
}

constexpr OpDef kOps[] = {
    Define<Activation>({.name = "Celu", .since_opset = 12, .decompose = OnReals<Celu>}),
    {.name = "Clip", .max_inputs = 3, .infer = InferClip},
    Define<Activation>({.name = "Elu", .decompose = OnReals<Elu>}),
    Define<Activation>({.name = "Gelu", .since_opset = 20, .decompose = OnReals<Gelu>}),
    Define<Activation>({.name = "HardSigmoid", .decompose = OnReals<HardSigmoid>}),
    Define<Activation>({.name = "HardSwish", .since_opset = 14, .decompose = OnReals<HardSwish>}),
    Define<Activation>({.name = "LeakyRelu"}),
    Define<Activation>({.name = "Mish", .since_opset = 18, .decompose = OnReals<Mish>}),
    {.name = "PRelu",
     .since_opset = 7,
     .min_inputs = 2,
     .max_inputs = 2,
     .infer = InferPRelu,
     .decompose = DecomposePRelu},
    {.name = "Relu", .infer = InferLikeInput<kNumbers & ~kUnsigned>},
    Define<Activation>({.name = "Selu", .since_opset = 6, .decompose = OnReals<Selu>}),
    Define<Activation>({.name = "Shrink", .since_opset = 9, .decompose = OnReals<Shrink>}),
    {.name = "Sigmoid", .infer = InferLikeInput<kFloats>},
    Define<Activation>({.name = "Softplus", .decompose = OnReals<Softplus>}),
    Define<Activation>({.name = "Softsign", .decompose = OnReals<Softsign>}),
    Define<Activation>({.name = "Swish", .since_opset = 24, .decompose = OnReals<Swish>}),
    Define<Activation>({.name = "ThresholdedRelu", .since_opset = 10, .decompose = OnReals<ThresholdedRelu>}),
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
