#include "graph/ops/elementwise/elementwise.h"

#include <algorithm>

#include "backends/ascend/cann/aclnn_math.h"
#include "backends/ascend/operators/operator.h"

namespace upflow::ascend {
namespace {

using Binary = Array (*)(const Array&, const Array&);

// Two operands, or any number of them.
template <Binary Combine>
Result<Array> Fold(const Op& op) {
  const std::vector<Array> operands = op.inputs();
  if (operands.size() == 2) return Combine(operands[0], operands[1]);
  Array result = Widened(operands[0]);
  for (size_t i = 1; i < operands.size(); ++i) result = Combine(result, Widened(operands[i]));
  return result;
}

Array Plus(const Array& a, const Array& b) { return a + b; }
Array Minus(const Array& a, const Array& b) { return a - b; }
Array Times(const Array& a, const Array& b) { return a * b; }
Array Over(const Array& a, const Array& b) { return a / b; }
Array Negated(const Array& x) { return -x; }
Array Greater(const Array& a, const Array& b) { return Less(b, a); }
Array GreaterOrEqual(const Array& a, const Array& b) { return LessOrEqual(b, a); }

// Where arithmetic saturates, a selection still keeps an infinity.
Array Logarithm(const Array& x) {
  if (x.builder->chip().has_infinity) return Log(x);
  return Where(Equal(x, Like(x, 0)), Like(x, Lowest(x.dtype)), Log(x));
}

// aclnn would give the promoted type; ONNX keeps that of the base.
Array Power(const Array& base, const Array& exponent) {
  if (base.dtype == exponent.dtype) return Pow(base, exponent);
  DType common = IsFloat(base.dtype) || IsFloat(exponent.dtype) ? DType::kFloat64 : DType::kInt64;
  if (Contains(kCubeFloats, base.dtype) && exponent.dtype != DType::kFloat64) common = DType::kFloat32;
  return Pow(Cast(base, common), Cast(exponent, common));
}

Result<Array> PowOp(const Op& op) {
  const Tensor* exponent = op.known(1);
  if (exponent != nullptr && exponent->count() == 1 && exponent->DoubleAt(0) == 2) return op[0] * op[0];
  return Fold<Power>(op);
}

// Makes the run fail if input 1 has an integer 0.
void CheckDivisor(const Op& op) {
  if (IsFloat(op[1].dtype)) return;
  if (const Tensor* known = op.known(1); known != nullptr && std::ranges::count(known->ToInts(), 0) == 0) return;
  const Array zeros = Cast(Flatten(Equal(op[1], Like(op[1], 0))), DType::kInt64);
  Store(Reduce(Reduction::kMax, zeros, {0}), op.builder().Expect({BoundsCheck::Of::kZeroDivisors}).highest);
}

Result<Array> Div(const Op& op) {
  CheckDivisor(op);
  return Fold<Over>(op);
}

Result<Array> Mod(const ops::Mod& mod, const Op& op) {
  CheckDivisor(op);
  if (!mod.has_sign_of_dividend) return Remainder(op[0], op[1]);
  return Apply({UF_ACLNN(FmodTensor), kCommonNumbers & ~kI16}, {Expand(op[0], op.dims()), op[1]});
}

Result<Array> Clip(const Op& op) {
  const Array x = op[0];
  const bool bounds_are_known = (!op[1] || op.known(1) != nullptr) && (!op[2] || op.known(2) != nullptr);
  if (!bounds_are_known || !IsFloat(x.dtype)) {
    const Array raised = op[1] ? Maximum(x, op[1]) : x;
    return op[2] ? Minimum(raised, op[2]) : raised;
  }
  const Number high = op[2] ? NumberAt(*op.known(2)) : Highest(x.dtype);
  return Clamp(x, std::min(op[1] ? NumberAt(*op.known(1)) : Lowest(x.dtype), high), high);
}

Status RequireInfinity(const Op& op) {
  if (op.builder().chip().has_infinity) return Ok();
  return Unsupported("floats saturate on the {}, so it has no NaN or infinity to find", op.builder().chip().name);
}

Result<Array> IsNaN(const Op& op) {
  UF_RETURN_IF_ERROR(RequireInfinity(op));
  return NotEqual(op[0], op[0]);
}

Result<Array> IsInf(const ops::IsInf& detect, const Op& op) {
  UF_RETURN_IF_ERROR(RequireInfinity(op));
  const auto [negative, positive] = detect;
  if (!positive && !negative) return Full(op.builder(), DType::kBool, op.dims(), 0);
  const AclnnFunction test = !negative ? UF_ACLNN(IsPosInf) : !positive ? UF_ACLNN(IsNegInf) : UF_ACLNN(IsInf);
  return Apply({.prebuilt = test, .prebuilt_types = kFloats, .gives_bool = true}, {op[0]});
}

Result<Array> Sign(const Op& op) {
  if (IsUnsignedInteger(op[0].dtype)) return NotEqual(op[0], Like(op[0], 0));
  return Apply({UF_ACLNN(Sign), kFloats | kI32 | kI64}, {op[0]});
}

Result<Array> Bitwise(const Op& op, const AclnnFunction& function) {
  std::vector<Array> operands = op.inputs();
  for (Array& operand : operands) operand = AsSigned(operand);
  return Apply({function, kCommonIntegers}, std::move(operands));
}

Result<Array> BitShift(const ops::BitShift& shift, const Op& op) {
  const char* type = shift.to_left ? "LeftShift" : "RightShift";
  const Array amount = Expand(op[1], op.dims());
  const Array shifted =
      Apply({.compiled = type, .compiled_types = kAllNumbers & ~kFloats}, {Expand(op[0], op.dims()), amount});
  // Processors differ in what they make of a shift by the whole width or more.
  return Where(Less(amount, Like(amount, BitsOf(amount.dtype))), shifted, Like(shifted, 0));
}

// Op::Set() casts. CANN would saturate a float that a small integer cannot hold, where PyTorch and ONNX Runtime wrap
// it.
Result<Array> CastOp(const Op& op) {
  const bool may_wrap = IsFloat(op[0].dtype) && IsInteger(op.dtype()) && SizeOf(op.dtype()) < sizeof(int32_t);
  return may_wrap ? Cast(op[0], DType::kInt32) : op[0];
}

Result<Array> BitCast(const Op& op) { return Bitcast(op[0], op.dtype()); }

// NOLINTBEGIN(bugprone-macro-parentheses)
#define UF_UNARY(name, types) \
  {#name, [](const Op& op) -> Result<Array> { return Apply({UF_ACLNN(name), types}, {op[0]}); }}
// NOLINTEND(bugprone-macro-parentheses)

constexpr TypeSet kFloatsButBf16 = kFloats & ~kBf16;

constexpr Operator kOperators[] = {
    {"Add", Fold<Plus>},
    {"Sub", Fold<Minus>},
    {"Mul", Fold<Times>},
    {.name = "Div", .lower = Div, .peeked_inputs = Inputs(1)},
    {"Sum", Fold<Plus>},
    {"Max", Fold<Maximum>},
    {"Min", Fold<Minimum>},
    {.name = "Mod", .lower = Parsed<Mod>, .peeked_inputs = Inputs(1)},
    {.name = "Pow", .lower = PowOp, .peeked_inputs = Inputs(1)},
    {.name = "Clip", .lower = Clip, .peeked_inputs = Inputs(1, 2)},
    {"Abs", Unary<Abs>},
    {"Neg", Unary<Negated>},
    {"Sign", Sign},
    {"Sqrt", Unary<Sqrt>},
    {"Exp", Unary<Exp>},
    {"Log", Unary<Logarithm>},
    {"Tanh", Unary<Tanh>},
    {"Round", Unary<Round>},
    UF_UNARY(Reciprocal, kFloats),
    {"Erf", Unary<Erf>},
    UF_UNARY(Floor, kFloatsButBf16),
    UF_UNARY(Ceil, kFloats),
    UF_UNARY(Sin, kFloats),
    UF_UNARY(Cos, kFloats),
    UF_UNARY(Tan, kFloats),
    UF_UNARY(Asin, kFloatsButBf16),
    UF_UNARY(Acos, kFloatsButBf16),
    UF_UNARY(Atan, kFloats),
    UF_UNARY(Sinh, kFloats),
    UF_UNARY(Cosh, kFloatsButBf16),
    UF_UNARY(Asinh, kFloatsButBf16),
    UF_UNARY(Acosh, kFloatsButBf16),
    UF_UNARY(Atanh, kFloatsButBf16),
    {"IsNaN", IsNaN},
    {"IsInf", Parsed<IsInf>},
    {"Equal", Fold<Equal>},
    {"Less", Fold<Less>},
    {"LessOrEqual", Fold<LessOrEqual>},
    {"Greater", Fold<Greater>},
    {"GreaterOrEqual", Fold<GreaterOrEqual>},
    {"And", Fold<And>},
    {"Or", Fold<Or>},
    {"Xor", Fold<NotEqual>},
    {"Not", Unary<Not>},
    {"BitwiseAnd", [](const Op& op) { return Bitwise(op, UF_ACLNN(BitwiseAndTensor)); }},
    {"BitwiseOr", [](const Op& op) { return Bitwise(op, UF_ACLNN(BitwiseOrTensor)); }},
    {"BitwiseXor", [](const Op& op) { return Bitwise(op, UF_ACLNN(BitwiseXorTensor)); }},
    {"BitwiseNot", [](const Op& op) { return Bitwise(op, UF_ACLNN(BitwiseNot)); }},
    {"BitShift", Parsed<BitShift>},
    {"Where", [](const Op& op) -> Result<Array> { return Where(op[0], op[1], op[2]); }},
    {"Cast", CastOp},
    {"CastLike", CastOp},
    {"BitCast", BitCast},
};

#undef UF_UNARY

}  // namespace

std::span<const Operator> ElementwiseOperators() { return kOperators; }

}  // namespace upflow::ascend
