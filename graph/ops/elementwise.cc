#include "graph/ops/elementwise.h"

#include <array>

#include "graph/ops/arithmetic.h"
#include "graph/ops/families.h"
#include "graph/ops/rule.h"

namespace upflow::ops {

Result<Activation> Activation::Parse(const Node& node) {
  struct Defaults {
    std::string_view op;
    float alpha = 0;
    float beta = 0;
    std::string_view alpha_name = "alpha";
    std::string_view beta_name = "beta";
  };
  static constexpr Defaults kDefaults[] = {
      {"Celu", 1},
      {"Elu", 1},
      {"HardSigmoid", 0.2F, 0.5F},
      {"LeakyRelu", 0.01F},
      {"Selu", 1.67326319217681884765625F, 1.05070102214813232421875F, "alpha", "gamma"},
      {"Shrink", 0.5F, 0, "lambd", "bias"},
      {"Swish", 1},
      {"ThresholdedRelu", 1},
  };
  Defaults defaults;
  for (const Defaults& each : kDefaults) {
    if (each.op == node.op) defaults = each;
  }
  UF_ASSIGN_OR_RETURN(const float alpha, node.attributes.Float(defaults.alpha_name, defaults.alpha));
  UF_ASSIGN_OR_RETURN(const float beta, node.attributes.Float(defaults.beta_name, defaults.beta));
  UF_ASSIGN_OR_RETURN(const size_t approximate, ChoiceAttribute(node.attributes, "approximate", {"none", "tanh"}));
  return Activation{.alpha = alpha, .beta = beta, .tanh_approximation = approximate == 1};
}

namespace {

Result<std::optional<Tensor>> Bound(const Node& node, std::string_view name, DType dtype, const Tensor* input) {
  if (input != nullptr) return *input;
  if (!node.attributes.Has(name)) return std::nullopt;
  UF_ASSIGN_OR_RETURN(const double bound, node.attributes.Float(name));
  return Tensor::FromDoubles(dtype, {}, std::array{bound});
}

}  // namespace

Result<Clip> Clip::Parse(const Node& node, DType dtype, const Tensor* min, const Tensor* max) {
  Clip clip;
  UF_ASSIGN_OR_RETURN(clip.min, Bound(node, "min", dtype, min));
  UF_ASSIGN_OR_RETURN(clip.max, Bound(node, "max", dtype, max));
  return clip;
}

namespace {

// All inputs broadcast to the one result.
Result<Types> Broadcasted(const InferContext& context, DType dtype) {
  if (!AllRanked(context)) return Single(dtype);
  Shape shape = *context.input(0).shape;
  for (size_t input = 1; context.has_input(input); ++input) {
    UF_ASSIGN_OR_RETURN(shape, BroadcastShapes(shape, *context.input(input).shape));
  }
  std::optional<std::vector<Dim>> contents = FollowArithmetic(context, shape);
  return Single(dtype, std::move(shape), std::move(contents));
}

template <DTypeSet kAllowed>
Result<Types> InferUniform(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kAllowed));
  return Broadcasted(context, context.input(0).dtype);
}

template <DTypeSet kAllowed>
Result<Types> InferPredicate(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kAllowed));
  return Broadcasted(context, DType::kBool);
}

template <DTypeSet kAllowed>
Result<Types> InferActivation(const InferContext& context) {
  UF_RETURN_IF_ERROR(Activation::Parse(context.node).status());
  return InferLikeInput<kAllowed>(context);
}

Result<Types> InferMod(const InferContext& context) {
  UF_RETURN_IF_ERROR(context.attributes().Flag("fmod", false).status());
  return InferUniform<kNumbers>(context);
}

Result<Types> InferBitShift(const InferContext& context) {
  UF_RETURN_IF_ERROR(context.attributes().String("direction").status());
  UF_RETURN_IF_ERROR(ChoiceAttribute(context.attributes(), "direction", {"LEFT", "RIGHT"}).status());
  return InferUniform<kIntegers>(context);
}

Result<Types> InferPow(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kFloats | kIndices));
  UF_RETURN_IF_ERROR(RequireDType(context, 1, kNumbers));
  return Broadcasted(context, context.input(0).dtype);
}

Result<Types> InferWhere(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kBools));
  UF_RETURN_IF_ERROR(RequireSameDType(context, {1, 2}));
  return Broadcasted(context, context.input(1).dtype);
}

Result<Types> InferPRelu(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kNumbers));
  if (AllRanked(context)) {
    UF_RETURN_IF_ERROR(RequireBroadcastsTo(*context.input(1).shape, *context.input(0).shape, "the slope"));
  }
  return LikeInput(context);
}

Result<Types> InferClip(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kNumbers));
  UF_RETURN_IF_ERROR(RequireScalar(context, 1));
  UF_RETURN_IF_ERROR(RequireScalar(context, 2));
  UF_RETURN_IF_ERROR(Clip::Parse(context.node, context.input(0).dtype, nullptr, nullptr).status());
  return LikeInput(context);
}

Result<Types> InferDropout(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kFloats | kFloat8s));
  UF_RETURN_IF_ERROR(RequireDType(context, 1, kFloats | kFloat8s));
  UF_RETURN_IF_ERROR(RequireDType(context, 2, kBools));
  UF_RETURN_IF_ERROR(RequireScalar(context, 1));
  UF_RETURN_IF_ERROR(RequireScalar(context, 2));
  const Type& data = context.input(0);
  return Types{{data.dtype, data.shape}, {context.opset() < 10 ? data.dtype : DType::kBool, data.shape}};
}

Result<Types> CastTo(const InferContext& context, DType to) {
  constexpr DTypeSet kCastable = kReals | DTypes(DType::kString);
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kCastable));
  if (!Contains(kCastable, to)) return InvalidModel("it casts to {}, but can only give real numbers and strings", to);
  UF_RETURN_IF_ERROR(ChoiceAttribute(context.attributes(), "round_mode", {"up", "down", "nearest"}).status());
  std::optional<std::vector<Dim>> contents = context.input(0).contents;
  if (contents && to == DType::kBool) {
    for (Dim& element : *contents) {
      const std::optional<Dim> truth = IsNonZero(element);
      if (!truth) return Single(to, context.input(0).shape);
      element = *truth;
    }
  }
  return Single(to, context.input(0).shape, std::move(contents));
}

Result<Types> InferCast(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(const DType to, DTypeAttribute(context.attributes(), "to"));
  return CastTo(context, to);
}

Result<Types> InferCastLike(const InferContext& context) { return CastTo(context, context.input(1).dtype); }

Result<Types> InferBitCast(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(const DType to, DTypeAttribute(context.attributes(), "to"));
  const DType from = context.input(0).dtype;
  if (from == DType::kString || to == DType::kString || BitsOf(from) != BitsOf(to)) {
    return InvalidModel("it turns {} into {}, but needs two types of number with the same width", from, to);
  }
  return Single(to, context.input(0).shape);
}

constexpr OpDef Unary(std::string_view name, int since_opset, ShapeRule infer = InferLikeInput<kFloats>) {
  return {.name = name, .since_opset = since_opset, .infer = infer};
}

constexpr OpDef Binary(std::string_view name, int since_opset, ShapeRule infer) {
  return {.name = name, .since_opset = since_opset, .min_inputs = 2, .max_inputs = 2, .infer = infer};
}

constexpr OpDef kOps[] = {
    Unary("Abs", 1, InferUniform<kNumbers>),
    Unary("Acos", 7),
    Unary("Acosh", 9),
    Unary("Asin", 7),
    Unary("Asinh", 9),
    Unary("Atan", 7),
    Unary("Atanh", 9),
    Unary("BitwiseNot", 18, InferLikeInput<kIntegers>),
    Unary("Ceil", 1),
    Unary("Cos", 7),
    Unary("Cosh", 9),
    Unary("Erf", 9, InferLikeInput<kNumbers>),
    Unary("Exp", 1),
    Unary("Floor", 1),
    Unary("IsInf", 10, InferPredicate<kFloats | kFloat8s>),
    Unary("IsNaN", 9, InferPredicate<kFloats | kFloat8s>),
    Unary("Log", 1),
    Unary("Neg", 1, InferUniform<kNumbers & ~kUnsigned>),
    Unary("Not", 1, InferUniform<kBools>),
    Unary("Reciprocal", 1),
    Unary("Round", 11),
    Unary("Sign", 9, InferLikeInput<kNumbers>),
    Unary("Sin", 7),
    Unary("Sinh", 9),
    Unary("Sqrt", 1),
    Unary("Tan", 7),
    Unary("Tanh", 1),

    Unary("Celu", 12, InferActivation<kFloats>),
    Unary("Elu", 1, InferActivation<kFloats>),
    Unary("Gelu", 20, InferActivation<kFloats>),
    Unary("HardSigmoid", 1, InferActivation<kFloats>),
    Unary("HardSwish", 14),
    Unary("LeakyRelu", 1, InferActivation<kFloats>),
    Unary("Mish", 18),
    Unary("Relu", 1, InferLikeInput<kNumbers & ~kUnsigned>),
    Unary("Selu", 6, InferActivation<kFloats>),
    Unary("Shrink", 9, InferActivation<kNumbers>),
    Unary("Sigmoid", 1),
    Unary("Softplus", 1),
    Unary("Softsign", 1),
    Unary("Swish", 24, InferActivation<kFloats>),
    Unary("ThresholdedRelu", 10, InferActivation<kFloats>),

    Binary("Add", 7, InferUniform<kNumbers>),
    Binary("And", 7, InferUniform<kBools>),
    Binary("BitShift", 11, InferBitShift),
    Binary("BitwiseAnd", 18, InferUniform<kIntegers>),
    Binary("BitwiseOr", 18, InferUniform<kIntegers>),
    Binary("BitwiseXor", 18, InferUniform<kIntegers>),
    Binary("Div", 7, InferUniform<kNumbers>),
    Binary("Equal", 7, InferPredicate<kNumbers | DTypes(DType::kBool, DType::kString)>),
    Binary("Greater", 7, InferPredicate<kNumbers>),
    Binary("GreaterOrEqual", 12, InferPredicate<kNumbers>),
    Binary("Less", 7, InferPredicate<kNumbers>),
    Binary("LessOrEqual", 12, InferPredicate<kNumbers>),
    Binary("Mod", 10, InferMod),
    Binary("Mul", 7, InferUniform<kNumbers>),
    Binary("Or", 7, InferUniform<kBools>),
    Binary("PRelu", 7, InferPRelu),
    Binary("Pow", 7, InferPow),
    Binary("Sub", 7, InferUniform<kNumbers>),
    Binary("Xor", 7, InferUniform<kBools>),

    {.name = "Max", .max_inputs = kVariadic, .infer = InferUniform<kNumbers>},
    {.name = "Mean", .max_inputs = kVariadic, .infer = InferUniform<kFloats>},
    {.name = "Min", .max_inputs = kVariadic, .infer = InferUniform<kNumbers>},
    {.name = "Sum", .max_inputs = kVariadic, .infer = InferUniform<kFloats>},
    {.name = "Where", .since_opset = 9, .min_inputs = 3, .max_inputs = 3, .infer = InferWhere},
    {.name = "Clip", .infer = InferClip},
    {.name = "Clip", .since_opset = 11, .max_inputs = 3, .infer = InferClip},
    {.name = "Dropout", .since_opset = 7, .max_outputs = 2, .infer = InferDropout},
    {.name = "Dropout", .since_opset = 12, .max_inputs = 3, .max_outputs = 2, .traits = kRandom, .infer = InferDropout},

    Unary("BitCast", 26, InferBitCast),
    Unary("Cast", 6, InferCast),
    Binary("CastLike", 15, InferCastLike),
};

}  // namespace

std::span<const OpDef> ElementwiseOps() { return kOps; }

}  // namespace upflow::ops
