// Element-wise arithmetic, comparisons and logic.

#include <cmath>

#include "backends/ascend/cann/aclnn_math.h"
#include "backends/ascend/emulator/aclnn/operator.h"
#include "backends/ascend/emulator/math/elementwise.h"

namespace upflow::emulator {
namespace {

template <Binary kOperation>
Status WithTensor(In self, In other, Out out) {
  return out.Takes(Apply(kOperation, self, other));
}

template <Binary kOperation>
Status WithScalar(In self, Scalar other, Out out) {
  return out.Takes(Apply(kOperation, self, Beside(self, other)));
}

Value PlusScaled(Binary operation, const Value& a, const Value& b, const Value& alpha) {
  const Value plain = Apply(operation, a, b);
  UF_RETURN_IF_ERROR(plain.status());
  UF_EMU_REQUIRE(!IsFloat(alpha.type()) || IsFloat(plain.type()), "alpha is a float, but the operands give {}", plain);
  return alpha.AsReal() == 1 ? plain : Apply(operation, a, b * Beside(plain, alpha));
}

UF_ACLNN(aclnnAdd, kStandard, [](In self, In other, Scalar alpha, Out out) {
  return out.Takes(PlusScaled(Binary::kAdd, self, other, alpha));
});
UF_ACLNN(aclnnAdds, kStandard, [](In self, Scalar other, Scalar alpha, Out out) {
  return out.Takes(PlusScaled(Binary::kAdd, self, Beside(self, other), alpha));
});
UF_ACLNN(aclnnSub, kStandard, [](In self, In other, Scalar alpha, Out out) {
  return out.Takes(PlusScaled(Binary::kSubtract, self, other, alpha));
});
UF_ACLNN(aclnnSubs, kStandard, [](In self, Scalar other, Scalar alpha, Out out) {
  return out.Takes(PlusScaled(Binary::kSubtract, self, Beside(self, other), alpha));
});
UF_ACLNN(aclnnRsubs, kNumbers, [](In self, Scalar other, Scalar alpha, Out out) {
  return out.Takes(PlusScaled(Binary::kSubtract, Beside(self, other), self, alpha));
});
UF_ACLNN(aclnnMul, kStandard, WithTensor<Binary::kMultiply>);
UF_ACLNN(aclnnMuls, kStandard, WithScalar<Binary::kMultiply>);
UF_ACLNN(aclnnDiv, kStandard, WithTensor<Binary::kDivide>);
UF_ACLNN(aclnnDivs, kStandard, WithScalar<Binary::kDivide>);
UF_ACLNN(aclnnFloorDivide, kStandard - "bf16", WithTensor<Binary::kFlooredDivide>);
UF_ACLNN(aclnnRemainderTensorTensor, kFloats + kIndices, WithTensor<Binary::kRemainder>);
UF_ACLNN(aclnnPowTensorTensor, kStandard, WithTensor<Binary::kPower>);
UF_ACLNN(aclnnPowTensorScalar, kStandard, WithScalar<Binary::kPower>);
UF_ACLNN(aclnnMaximum, kStandard, WithTensor<Binary::kMax>);
UF_ACLNN(aclnnMinimum, kStandard, WithTensor<Binary::kMin>);
UF_ACLNN(aclnnBitwiseAndTensor, kIntegers + "bool u16", WithTensor<Binary::kBitAnd>);
UF_ACLNN(aclnnBitwiseOrTensor, kAllTypes - kFloats, WithTensor<Binary::kBitOr>);
UF_ACLNN(aclnnBitwiseXorTensor, kAllTypes - kFloats, WithTensor<Binary::kBitXor>);

UF_ACLNN(aclnnDivMod, kStandard, [](In self, In other, int mode, Out out) {
  constexpr Binary kModes[] = {Binary::kDivide, Binary::kTruncatedDivide, Binary::kFlooredDivide};
  UF_EMU_REQUIRE(mode >= 0 && mode <= 2, "mode is {}, but must be 0 to 2", mode);
  return out.Takes(Apply(kModes[mode], self, other));
});

UF_ACLNN(aclnnFmodTensor, kNumbers - "i16", [](In self, In other, Out out) {
  UF_EMU_REQUIRE(out.dims() == self.dims(), "the output must have the shape of the dividend, {}", Show(self.dims()));
  return out.Takes(Apply(Binary::kFmod, self, other));
});

template <double (*kFunction)(double)>
Status Function(In self, Out out) {
  return out.Takes(Map(self, kFunction));
}

template <double (*kFunction)(double)>
Status Rounding(In self, Out out) {
  return out.Is(IsFloat(self.type()) ? Map(self, kFunction) : Value(self));
}

constexpr TypeSet kWithoutBfloat = kStandard - "bf16";

UF_ACLNN(aclnnAbs, kStandard, [](In self, Out out) { return out.Is(Abs(self)); });
UF_ACLNN(aclnnNeg, kFloats + "i8 i32 i64", [](In self, Out out) { return out.Is(Negate(self)); });
UF_ACLNN(aclnnSqrt, kStandard, Function<::sqrt>);
UF_ACLNN(aclnnRsqrt, kStandard,
         [](In self, Out out) { return out.Takes(Map(self, [](double v) { return 1 / std::sqrt(v); })); });
UF_ACLNN(aclnnReciprocal, kStandard,
         [](In self, Out out) { return out.Takes(Map(self, [](double v) { return 1 / v; })); });
UF_ACLNN(aclnnExp, kFloats + "i64 bool", Function<::exp>);
UF_ACLNN(aclnnLog, kStandard, Function<::log>);
UF_ACLNN(aclnnSin, kStandard, Function<::sin>);
UF_ACLNN(aclnnCos, kStandard, Function<::cos>);
UF_ACLNN(aclnnTan, kStandard, Function<::tan>);
UF_ACLNN(aclnnAsin, kWithoutBfloat, Function<::asin>);
UF_ACLNN(aclnnAcos, kWithoutBfloat, Function<::acos>);
UF_ACLNN(aclnnAtan, kStandard, Function<::atan>);
UF_ACLNN(aclnnSinh, kStandard, Function<::sinh>);
UF_ACLNN(aclnnCosh, "f16 f32 f64", Function<::cosh>);
UF_ACLNN(aclnnAsinh, kWithoutBfloat, Function<::asinh>);
UF_ACLNN(aclnnAcosh, "f16 f32 f64", Function<::acosh>);
UF_ACLNN(aclnnAtanh, kWithoutBfloat, Function<::atanh>);
UF_ACLNN(aclnnTanh, kStandard - "f64", Function<::tanh>);
UF_ACLNN(aclnnErf, "f16 f32 f64 i64 bool", Function<::erf>);
UF_ACLNN(aclnnFloor, kAllTypes - "bf16 bool", Rounding<::floor>);
UF_ACLNN(aclnnCeil, kFloats, Rounding<::ceil>);
UF_ACLNN(aclnnRound, kFloats + kIndices, Rounding<::nearbyint>);
UF_ACLNN(aclnnTrunc, kCubeFloats, Rounding<::trunc>);

UF_ACLNN(aclnnSign, kFloats + kIndices + "bool", [](In self, Out out) {
  return out.Is(Map(
      self, [](double v) { return v == 0 || std::isnan(v) ? v : std::copysign(1.0, v); },
      [](int64_t v) -> int64_t { return (v > 0 ? 1 : 0) - (v < 0 ? 1 : 0); }));
});

UF_ACLNN(aclnnBitwiseNot, kIntegers + "bool", [](In self, Out out) {
  const Value ones = Value::Constant(self.type(), {}, {Cell{.whole = self.type() == ACL_BOOL ? 1 : -1}});
  return out.Is(Apply(Binary::kBitXor, self, ones));
});

UF_ACLNN(aclnnNanToNum, kStandard - "f64", [](In self, float nan, float above, float below, Out out) {
  if (!IsFloat(self.type())) return out.Is(self);
  return out.Is(Map(self, [=](double v) -> double {
    if (std::isinf(v)) return v > 0 ? above : below;
    return std::isnan(v) ? nan : v;
  }));
});

Status Clip(const Value& self, const Value& low, const Value& high, const Output& out) {
  UF_RETURN_IF_ERROR(RequireRank("self", self, 1, 8));
  if (!low && !high) return NotFound("both bounds are NULL");
  return out.Takes(Clamp(self, low, high));
}

UF_ACLNN(aclnnClamp, kNumbers, [](In self, OptionalScalar low, OptionalScalar high, Out out) {
  return Clip(self, Beside(self, low), Beside(self, high), out);
});
UF_ACLNN(aclnnClampMin, kNumbers, [](In self, Scalar low, Out out) { return Clip(self, Beside(self, low), {}, out); });
UF_ACLNN(aclnnClampMax, kNumbers,
         [](In self, Scalar high, Out out) { return Clip(self, {}, Beside(self, high), out); });
UF_ACLNN(aclnnClampTensor, kNumbers,
         [](In self, OptionalIn low, OptionalIn high, Out out) { return Clip(self, low, high, out); });

UF_ACLNN(aclnnIsInf, kStandard,
         [](In self, Out out) { return out.Is(Test(self, [](double v) { return std::isinf(v); })); });
UF_ACLNN(aclnnIsPosInf, kFloats,
         [](In self, Out out) { return out.Is(Test(self, [](double v) { return v == HUGE_VAL; })); });
UF_ACLNN(aclnnIsNegInf, kFloats,
         [](In self, Out out) { return out.Is(Test(self, [](double v) { return v == -HUGE_VAL; })); });

template <int kOutcomes>
Status CompareTensors(In self, In other, Out out) {
  return out.Takes(Compare(kOutcomes, self, other));
}

template <int kOutcomes>
Status CompareWithScalar(In self, Scalar other, Out out) {
  return out.Takes(Compare(kOutcomes, self, Beside(self, other)));
}

constexpr int kUnequal = kLess | kGreater | kUnordered;

UF_ACLNN(aclnnEqTensor, kAllTypes - "u16", CompareTensors<kEqual>);
UF_ACLNN(aclnnEqScalar, kAllTypes - "u16", CompareWithScalar<kEqual>);
UF_ACLNN(aclnnNeTensor, kStandard + "u64", CompareTensors<kUnequal>);
UF_ACLNN(aclnnNeScalar, kStandard + "u64", CompareWithScalar<kUnequal>);
UF_ACLNN(aclnnGtTensor, kAllTypes, CompareTensors<kGreater>);
UF_ACLNN(aclnnGtScalar, kAllTypes, CompareWithScalar<kGreater>);
UF_ACLNN(aclnnGeTensor, kAllTypes, CompareTensors<kGreater | kEqual>);
UF_ACLNN(aclnnGeScalar, kAllTypes, CompareWithScalar<kGreater | kEqual>);
UF_ACLNN(aclnnLtTensor, kAllTypes, CompareTensors<kLess>);
UF_ACLNN(aclnnLtScalar, kAllTypes, CompareWithScalar<kLess>);
UF_ACLNN(aclnnLeTensor, kAllTypes - "u32", CompareTensors<kLess | kEqual>);
UF_ACLNN(aclnnLeScalar, kAllTypes - "u32", CompareWithScalar<kLess | kEqual>);

template <Binary kOperation>
Status Logical(In self, In other, Out out) {
  return out.Takes(Apply(kOperation, Cast(self, ACL_BOOL), Cast(other, ACL_BOOL)));
}

UF_ACLNN(aclnnLogicalAnd, kStandard, Logical<Binary::kBitAnd>);
UF_ACLNN(aclnnLogicalOr, kStandard, Logical<Binary::kBitOr>);
UF_ACLNN(aclnnLogicalXor, kStandard, Logical<Binary::kBitXor>);
UF_ACLNN(aclnnLogicalNot, kStandard,
         [](In self, Out out) { return out.Takes(Compare(kEqual, self, Beside(self, Whole(0)))); });

UF_ACLNN(aclnnCast, kAllTypes, [](In self, aclDataType type, Out out) {
  UF_EMU_REQUIRE(type == out.type() && self.format() == out.format(),
                 "out needs the given type and the format of self");
  UF_EMU_REQUIRE(self.type() != ACL_BOOL || out.plan->computation.tensors[0].IsContiguous(),
                 "a bool input must be contiguous");
  ++out.plan->computation.conversions.casts;
  return out.Is(DeviceCast(self, type));
});

UF_ACLNN(aclnnSWhere, "bool u8", [](In condition, In self, In other, Out out) {
  UF_RETURN_IF_ERROR(RequireType("self", self, kStandard));
  return out.Takes(Select(condition, self, other));
});

UF_ACLNN(aclnnInplaceMaskedFillScalar, kCubeFloats + "i8 i32 i64 bool",
         [](InOut self, In mask, Scalar value) { return self.Is(Select(mask, Cast(value, self.type()), self)); });

}  // namespace
}  // namespace upflow::emulator
