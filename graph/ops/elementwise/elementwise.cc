#include "graph/ops/elementwise/elementwise.h"

#include <algorithm>

#include "graph/ops/elementwise/shape_arithmetic.h"
#include "graph/ops/formula.h"

namespace upflow::ops {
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

double FlopsOfFold(const Work& work) { return work.results() * std::max<double>(work.inputs.size() - 1, 1); }

void DecomposeMean(Builder& b) {
  const size_t count = b.node().inputs.size();
  Expr sum;
  for (size_t input = 0; input < count; ++input) sum = b.AddIfPresent(sum, Widened(b, b.Input(input)));
  OutputLikeInput(b, b.Op("Div", {sum, Like(b, sum, static_cast<double>(count))}));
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

}  // namespace

Result<IsInf> IsInf::Parse(AttributeReader& read) {
  return IsInf{.negative = read.Flag("detect_negative", true), .positive = read.Flag("detect_positive", true)};
}

Result<Types> IsInf::Infer(const InferContext& context) const { return InferPredicate<kFloats | kFloat8s>(context); }

Result<Mod> Mod::Parse(AttributeReader& read) { return Mod{read.Flag("fmod")}; }

Result<Types> Mod::Infer(const InferContext& context) const { return InferUniform<kNumbers>(context); }

Result<BitShift> BitShift::Parse(AttributeReader& read) {
  read.String("direction");  // It has no default.
  return BitShift{.to_left = read.Choice<bool>("direction", {"RIGHT", "LEFT"})};
}

Result<Types> BitShift::Infer(const InferContext& context) const { return InferUniform<kIntegers>(context); }

namespace {

constexpr OpDef Unary(std::string_view name, int since_opset, ShapeRule infer = InferLikeInput<kFloats>) {
  return {.name = name, .since_opset = since_opset, .infer = infer};
}

constexpr OpDef Binary(std::string_view name, int since_opset, ShapeRule infer = nullptr) {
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
    Define<IsInf>({.name = "IsInf", .since_opset = 10}),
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

    Binary("Add", 7, InferUniform<kNumbers>),
    Binary("And", 7, InferUniform<kBools>),
    Define<BitShift>(Binary("BitShift", 11)),
    Binary("BitwiseAnd", 18, InferUniform<kIntegers>),
    Binary("BitwiseOr", 18, InferUniform<kIntegers>),
    Binary("BitwiseXor", 18, InferUniform<kIntegers>),
    Binary("Div", 7, InferUniform<kNumbers>),
    Binary("Equal", 7, InferPredicate<kNumbers | DTypes(DType::kBool, DType::kString)>),
    Binary("Greater", 7, InferPredicate<kNumbers>),
    Binary("GreaterOrEqual", 12, InferPredicate<kNumbers>),
    Binary("Less", 7, InferPredicate<kNumbers>),
    Binary("LessOrEqual", 12, InferPredicate<kNumbers>),
    Define<Mod>(Binary("Mod", 10)),
    Binary("Mul", 7, InferUniform<kNumbers>),
    Binary("Or", 7, InferUniform<kBools>),
    Binary("Pow", 7, InferPow),
    Binary("Sub", 7, InferUniform<kNumbers>),
    Binary("Xor", 7, InferUniform<kBools>),

    {.name = "Max", .max_inputs = kVariadic, .infer = InferUniform<kNumbers>, .flops = FlopsOfFold},
    {.name = "Mean",
     .max_inputs = kVariadic,
     .infer = InferUniform<kFloats>,
     .flops = FlopsOfFold,
     .decompose = DecomposeMean},
    {.name = "Min", .max_inputs = kVariadic, .infer = InferUniform<kNumbers>, .flops = FlopsOfFold},
    {.name = "Sum", .max_inputs = kVariadic, .infer = InferUniform<kFloats>, .flops = FlopsOfFold},
    {.name = "Where", .since_opset = 9, .min_inputs = 3, .max_inputs = 3, .infer = InferWhere},
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
