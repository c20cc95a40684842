#include "backends/cpu/compiler/generic/convert.h"

#include <limits>
#include <optional>

#include "backends/cpu/compiler/builder.h"

namespace upflow::cpu {
namespace {

using enum Scalar;

// A float of a byte or less. The codes are those of positive numbers.
struct Minifloat {
  int mantissa_bits;
  int bias;
  int sign_bit;
  int largest;
  int overflow;  // What lies beyond `largest`, unless the conversion saturates.
  int nan;

  bool has_infinity() const { return overflow != nan && overflow != largest; }
  bool has_negative_zero() const { return overflow != sign_bit; }
};

std::optional<Minifloat> MinifloatOf(DType dtype) {
  switch (dtype) {
    case DType::kFloat8E4M3Fn:
      return Minifloat{3, 7, 0x80, 0x7e, 0x7f, 0x7f};
    case DType::kFloat8E4M3Fnuz:
      return Minifloat{3, 8, 0x80, 0x7f, 0x80, 0x80};
    case DType::kFloat8E5M2:
      return Minifloat{2, 15, 0x80, 0x7b, 0x7c, 0x7e};
    case DType::kFloat8E5M2Fnuz:
      return Minifloat{2, 16, 0x80, 0x7f, 0x80, 0x80};
    case DType::kFloat4E2M1:
      return Minifloat{1, 1, 0x8, 0x7, 0x7, 0x8};  // It has no NaN, and ONNX puts -0 in its place.
    default:
      return std::nullopt;
  }
}

Value Decode(const Value& byte, const Minifloat& format) {
  const Value bits = Cast(byte, kI32);
  const Value code = bits & (format.sign_bit - 1);
  const Value exponent = Max(code >> format.mantissa_bits, 1);
  const Value significand = code - ((exponent - 1) << format.mantissa_bits);
  const Value unit = Bitcast((exponent + (127 - format.bias - format.mantissa_bits)) << 23, kF32);
  const Value is_nan = format.has_negative_zero() ? code > format.largest : bits == format.nan;
  Value magnitude = Select(is_nan, std::numeric_limits<double>::quiet_NaN(), Cast(significand, kF32) * unit);
  if (format.has_infinity()) {
    magnitude = Select(code == format.overflow, std::numeric_limits<double>::infinity(), magnitude);
  }
  return Select(bits == code, magnitude, -magnitude);
}

// `real` is a float32 or a float64, and is rounded only once.
Value Encode(const Value& real, const Minifloat& format, bool saturate) {
  const int lowest_exponent = 1 - format.bias;
  const Value magnitude = Min(Abs(real), 0x1p20);
  // Narrowing may round up to a power of two, but then so does the result.
  const Value exponent = Max((Bitcast(Cast(magnitude, kF32), kI32) >> 23) - 127, lowest_exponent);
  const Value per_unit = Cast(Bitcast((127 + format.mantissa_bits - exponent) << 23, kF32), real.scalar());
  const Value exact =
      ((exponent - lowest_exponent) << format.mantissa_bits) + Cast(RoundToEven(magnitude * per_unit), kI32);
  const Value code = Select(exact > format.largest, saturate ? format.largest : format.overflow, exact);
  Value is_negative = Bitcast(Cast(real, kF32), kI32) < 0;
  if (!format.has_negative_zero()) is_negative = is_negative & (code != 0);
  const Value unsigned_code = Select(IsNan(real), format.nan, code);
  return Cast(Select(is_negative, unsigned_code | format.sign_bit, unsigned_code), kU8);
}

Value Truncate(const Value& real, DType to) {
  const Value whole = Select(real >= 0x1p63, INT64_MAX, Cast(Max(real, -0x1p63), kI64));
  const Value number = Select(IsNan(real), 0, whole);
  if (to != DType::kUint64) return number;
  return Select(real >= 0x1p64, -1, Select(real >= 0x1p63, Cast(real, kU64), Cast(number, kU64)));
}

}  // namespace

Scalar ScalarOf(DType dtype) {
  switch (dtype) {
    case DType::kBool:
      return kBool;
    case DType::kFloat16:
      return kF16;
    case DType::kBfloat16:
      return kBF16;
    case DType::kFloat32:
      return kF32;
    case DType::kFloat64:
      return kF64;
    default: {
      const size_t size = SizeOf(dtype);
      if (IsSignedInteger(dtype)) return size == 1 ? kI8 : size == 2 ? kI16 : size == 4 ? kI32 : kI64;
      return size == 1 ? kU8 : size == 2 ? kU16 : size == 4 ? kU32 : kU64;
    }
  }
}

Value ConvertElement(const Value& value, DType from, DType to, bool saturate) {
  if (from == to) return value;
  Value number = value;
  if (const std::optional<Minifloat> format = MinifloatOf(from)) number = Decode(value, *format);
  if (number.scalar() == kF16 || number.scalar() == kBF16) number = Cast(number, kF32);

  if (const std::optional<Minifloat> format = MinifloatOf(to)) {
    return Encode(IsFloat(from) ? number : Cast(number, kF64), *format, saturate);
  }
  if (!IsInteger(to)) return Cast(number, ScalarOf(to));
  const Value integer = Cast(IsFloat(from) ? Truncate(number, to) : number, ScalarOf(to));
  const int spare_bits = 8 - BitsOf(to);
  return spare_bits > 0 ? integer << spare_bits >> spare_bits : integer;
}

}  // namespace upflow::cpu
