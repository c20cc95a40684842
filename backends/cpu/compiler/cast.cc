// Conversions between element types. LLVM would call library functions for some of those of the 16-bit floats, so
// these are spelled out in integer arithmetic.

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/llvm_module.h"
#include "backends/cpu/compiler/value.h"

namespace upflow::cpu {
namespace {

using enum Scalar;

Value Convert(LLVMOpcode opcode, const Value& a, Scalar to) {
  const LlvmModule& llvm = a.builder().llvm();
  const Type type{to, a.lanes()};
  return {a.builder(), type, LLVMBuildCast(llvm.code, opcode, a.handle(), llvm.TypeOf(type), "")};
}

LLVMTypeRef NativeHalf(const LlvmModule& llvm, int lanes) {
  return llvm.VectorOf(LLVMHalfTypeInContext(llvm.context), lanes);
}

Value FloatFromHalf(const Value& half) {
  Builder& b = half.builder();
  if (b.target().has_half_conversion()) {
    LLVMValueRef native = LLVMBuildBitCast(b.llvm().code, half.handle(), NativeHalf(b.llvm(), half.lanes()), "");
    return Convert(LLVMFPExt, {b, half.type(), native}, kF32);
  }
  const Value bits = Cast(Bitcast(half, kU16), kU32);
  const Value shifted = (bits & 0x7fff) << 13;
  const Value finite = Bitcast(Bitcast(shifted, kF32) * 0x1p112, kU32);  // The difference of the exponent biases.
  return Bitcast(Select(shifted >= (0x7c00 << 13), shifted | 0x7f800000, finite) | (bits & 0x8000) << 16, kF32);
}

// Drops the low `count` bits, rounding to nearest and ties to even.
Value ShiftRounding(const Value& bits, int count) {
  return (bits + ((1 << (count - 1)) - 1) + (bits >> count & 1)) >> count;
}

Value HalfFromFloat(const Value& a) {
  Builder& b = a.builder();
  if (b.target().has_half_conversion()) {
    LLVMValueRef native = LLVMBuildFPTrunc(b.llvm().code, a.handle(), NativeHalf(b.llvm(), a.lanes()), "");
    return Convert(LLVMBitCast, {b, a.type(), native}, kF16);
  }
  const Value magnitude = Abs(a);
  const Value normal = Min(ShiftRounding(Bitcast(magnitude, kU32) - (112 << 23), 13), 0x7c00);
  const Value subnormal = Bitcast(magnitude + 0.5, kU32) & 0x7ff;  // Beside 0.5, a float's last bit is worth 2^-24.
  const Value bits = Select(IsNan(a), 0x7e00, Select(magnitude < 0x1p-14, subnormal, normal));
  return Bitcast(Cast(bits | (Bitcast(a, kU32) >> 16 & 0x8000), kU16), kF16);
}

Value BrainFloatFromFloat(const Value& a) {
  const Value bits = Bitcast(a, kU32);
  return Bitcast(Cast(Select(IsNan(a), bits >> 16 | 0x40, ShiftRounding(bits, 16)), kU16), kBF16);
}

// A float32 that rounds to a 16-bit float as `a` itself would: an inexact one is made odd, so it is never a tie.
Value FloatForNarrowing(const Value& a) {
  if (a.scalar() != kF64) return Cast(a, kF32);
  const Value nearest = Cast(a, kF32);
  const Value back = Cast(nearest, kF64);
  const Value towards_zero = Bitcast(nearest, kU32) - Cast(Abs(back) > Abs(a), kU32);
  return Bitcast(towards_zero | Cast(back != a, kU32), kF32);
}

}  // namespace

Value Cast(const Value& a, Scalar to) {
  const Scalar from = a.scalar();
  if (from == to) return a;
  if (from == kF16) return Cast(FloatFromHalf(a), to);
  if (from == kBF16) return Cast(Bitcast(Cast(Bitcast(a, kU16), kU32) << 16, kF32), to);
  if (to == kF16) return HalfFromFloat(FloatForNarrowing(a));
  if (to == kBF16) return BrainFloatFromFloat(FloatForNarrowing(a));
  if (to == kBool) return a != 0;
  if (IsFloat(from) && IsFloat(to)) return Convert(to == kF64 ? LLVMFPExt : LLVMFPTrunc, a, to);
  if (IsFloat(to)) return Convert(IsSigned(from) ? LLVMSIToFP : LLVMUIToFP, a, to);
  if (IsFloat(from)) {
    if (SizeOf(to) < 4) return Cast(Cast(a, kI32), to);
    const Value converted = Convert(IsSigned(to) ? LLVMFPToSI : LLVMFPToUI, a, to);
    return {a.builder(), converted.type(), LLVMBuildFreeze(a.builder().llvm().code, converted.handle(), "")};
  }
  if (from != kBool && SizeOf(to) == SizeOf(from)) return Bitcast(a, to);
  if (SizeOf(to) < SizeOf(from)) return Convert(LLVMTrunc, a, to);
  return Convert(IsSigned(from) ? LLVMSExt : LLVMZExt, a, to);
}

Value Bitcast(const Value& a, Scalar to) {
  const LlvmModule& llvm = a.builder().llvm();
  const Type type{to, a.lanes() * SizeOf(a.scalar()) / SizeOf(to)};
  return {a.builder(), type, LLVMBuildBitCast(llvm.code, a.handle(), llvm.TypeOf(type), "")};
}

}  // namespace upflow::cpu
