// Ascend IR operators: element-wise arithmetic, activations and reductions.

#include <cmath>

#include "backends/ascend/emulator/aclop/operation.h"
#include "backends/ascend/emulator/math/reduce.h"

namespace upflow::emulator {
namespace {

template <Binary kOperation>
Value Arithmetic(Operation& op) {
  return Apply(kOperation, op[0], op.Like(1));
}

template <int kOutcomes>
Value Comparison(Operation& op) {
  return Compare(kOutcomes, op[0], op.Like(1));
}

template <Value (*kFunction)(const Value&)>
Value Unary(Operation& op) {
  return kFunction(op[0]);
}

template <Binary kOperation>
Value Reduction(Operation& op) {
  return Reduce(kOperation, op[0], op.Constant(1), op.Bool("keep_dims", false));
}

// The kernel divides narrow integers in f32 and rounds down.
Value Div(Operation& op) {
  if (IsFloat(op[0].type())) return op[0] / op.Like(1);
  if (!TypeSet("i8 u8 i32").Has(op[0].type())) return Apply(Binary::kTruncatedDivide, op[0], op.Like(1));
  return Cast(Map(Cast(op[0] / op.Like(1), ACL_FLOAT), ::floor), op[0].type());
}

template <Value (*kFunction)(const Value&)>
Value Natural(Operation& op) {
  UF_EMU_REQUIRE(op.Float("base", -1) == -1, "the emulator has only base e");
  return kFunction(Affine(Scale(op[0], op.Float("scale", 1)), {}, Real(op.Float("shift", 0))));
}

Value GeluV2(Operation& op) {
  const std::string approximate = op.String("approximate", "none");
  UF_EMU_REQUIRE(approximate == "none" || approximate == "tanh", "approximate is {}, not none or tanh", approximate);
  return Gelu(op[0], approximate == "tanh");
}

Value CastTo(Operation& op) {
  const auto type = static_cast<aclDataType>(op.Int("dst_type"));
  UF_EMU_REQUIRE(kAllTypes.Has(type), "dst_type {} is no type", static_cast<int>(type));
  return DeviceCast(op[0], type);
}

Value ReduceMean(Operation& op) {
  const Dims axes = op.Constant(1);
  const bool keep_dims = op.Bool("keep_dims", false);
  return op.Bool("noop_with_empty_axes", true) && axes.empty() ? op[0] : Mean(op[0], axes, keep_dims);
}

Value ArgMaxV2(Operation& op) {
  const aclDataType type = op.Type("dtype", ACL_INT64);
  UF_EMU_REQUIRE(kIndices.Has(type), "dtype must be i32 or i64");
  return Cast(ArgExtreme(op[0], op.ConstantScalar(1), true, false), type);
}

constexpr IrOperator kOperators[] = {
    {"Add", kStandard, Arithmetic<Binary::kAdd>},
    {"Sub", kStandard + "u16", Arithmetic<Binary::kSubtract>},
    {"Mul", kStandard + "u16", [](Operation& op) { return op[0] * op[1]; }},
    {"RealDiv", kStandard + "u16", [](Operation& op) { return Cast(op[0] / op.Like(1), op[0].type()); }},
    {"Div", kNumbers + "u16", Div},
    {"Pow", kNumbers, Arithmetic<Binary::kPower>},
    {"Maximum", kFloats + "i8 i32 i64", Arithmetic<Binary::kMax>},
    {"Minimum", kFloats + "i8 i32 i64", Arithmetic<Binary::kMin>},
    {"LeftShift", kNonBool - kFloats, Arithmetic<Binary::kShiftLeft>},
    {"RightShift", kNonBool - kFloats, Arithmetic<Binary::kShiftRight>},
    {"Equal", kStandard, Comparison<kEqual>},
    {"Greater", kNonBool, Comparison<kGreater>},
    {"Less", kNonBool, Comparison<kLess>},
    {"SelectV2", kNonBool, [](Operation& op) { return Select(op[0], op[1], op.Like(2, 1)); }, 1},
    {"ClipByValue", kNonBool, [](Operation& op) { return Clamp(op[0], op.Like(1), op.Like(2)); }},
    {"Cast", kAllTypes, CastTo},

    {"Sqrt", kFloats, Unary<Sqrt>},
    {"Erf", kFloats, Unary<Erf>},
    {"Exp", kFloats, Natural<Exp>},
    {"Log", kFloats, Natural<Log>},
    {"Neg", kFloats + "i8 i32 i64", Unary<Negate>},
    {"Tanh", kFloats, Unary<Tanh>},
    {"Sigmoid", kFloats, Unary<Sigmoid>},
    {"Relu", kNumbers + "u16", Unary<Relu>},
    {"Relu6", kNonBool, [](Operation& op) { return Clamp(op[0], Beside(op[0], Whole(0)), Beside(op[0], Whole(6))); }},
    {"LeakyRelu", kFloats, [](Operation& op) { return LeakyRelu(op[0], op.Float("negative_slope", 0)); }},
    {"PRelu", kCubeFloats, [](Operation& op) { return PRelu(op[0], op[1]); }},
    {"HardSigmoid", kCubeFloats,
     [](Operation& op) { return HardSigmoid(op[0], op.Float("alpha", 1.0 / 6), op.Float("beta", 0.5)); }},
    {"HardSwish", kCubeFloats, Unary<HardSwish>},
    {"Gelu", kCubeFloats, [](Operation& op) { return Gelu(op[0], /*approximate=*/true); }},
    {"GeluV2", kCubeFloats, GeluV2},
    {"Softsign", kFloats, [](Operation& op) { return Map(op[0], [](double v) { return v / (1 + std::fabs(v)); }); }},
    {"Shrink", "f16 f32", [](Operation& op) { return Shrink(op[0], op.Float("lambd", 0.5), op.Float("bias", 0)); }},

    {"ReduceMean", kNonBool, ReduceMean},
    {"ReduceSum", kNonBool, Reduction<Binary::kAdd>},
    {"ReduceMax", kNonBool, Reduction<Binary::kMax>},
    {"ArgMaxV2", kNonBool, ArgMaxV2},
};

}  // namespace

std::span<const IrOperator> ArithmeticOperators() { return kOperators; }

}  // namespace upflow::emulator
