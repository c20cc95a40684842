#include "graph/tensor/element.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace upflow {
namespace {

constexpr double kNan = std::numeric_limits<double>::quiet_NaN();
constexpr double kInfinity = std::numeric_limits<double>::infinity();

// Which codes a narrow float gives up for infinities and NaN.
enum class Specials : uint8_t {
  kIeee,          // The highest exponent.
  kNanAtTop,      // The highest magnitude is NaN.
  kNanAtNegZero,  // Negative zero is NaN.
  kNone,
};

struct NarrowFloat {
  int exponent_bits;
  int mantissa_bits;
  int bias;
  Specials specials;

  uint32_t sign_bit() const { return 1U << (exponent_bits + mantissa_bits); }
  uint32_t largest() const {
    if (specials == Specials::kIeee) return sign_bit() - (1U << mantissa_bits) - 1;
    return sign_bit() - (specials == Specials::kNanAtTop ? 2 : 1);
  }
  uint32_t nan(uint32_t sign) const {
    if (specials == Specials::kIeee) return sign | (largest() + 1) | (1U << (mantissa_bits - 1));
    return specials == Specials::kNanAtTop ? sign | (sign_bit() - 1) : sign_bit();
  }

  double Decode(uint32_t code) const {
    const uint32_t magnitude = code & (sign_bit() - 1);
    const double sign = (code & sign_bit()) != 0 ? -1 : 1;
    if (specials == Specials::kNanAtNegZero && code == sign_bit()) return kNan;
    if (magnitude > largest()) {
      return std::copysign(specials == Specials::kIeee && magnitude == largest() + 1 ? kInfinity : kNan, sign);
    }
    const int exponent = std::max(static_cast<int>(magnitude >> mantissa_bits), 1);
    return sign * std::ldexp(magnitude - ((exponent - 1) << mantissa_bits), exponent - bias - mantissa_bits);
  }

  uint32_t Encode(double value, bool saturate) const {
    const uint32_t sign = std::signbit(value) ? sign_bit() : 0;
    if (std::isnan(value)) return nan(sign);
    // In integers, as a model's weights pass through here.
    constexpr uint64_t kHiddenBit = uint64_t{1} << 52;
    const auto bits = std::bit_cast<uint64_t>(std::abs(value));
    const int unbounded = static_cast<int>(bits >> 52) - 1023 + bias;
    const int exponent = std::max(unbounded, 1);
    const int shift = std::min(52 - mantissa_bits + exponent - unbounded, 63);
    const uint64_t exact = bits % kHiddenBit + kHiddenBit;
    const auto units =
        static_cast<uint32_t>((exact + (uint64_t{1} << (shift - 1)) - 1 + (exact >> shift & 1)) >> shift);
    // A carry out of the rounded mantissa lands in the exponent, where it belongs.
    const uint32_t magnitude = ((exponent - 1) << mantissa_bits) + units;
    if (magnitude == 0 && specials == Specials::kNanAtNegZero) return 0;
    if (magnitude <= largest()) return sign | magnitude;
    if (saturate || specials == Specials::kNone) return sign | largest();
    return specials == Specials::kIeee ? sign | (largest() + 1) : nan(sign);
  }
};

NarrowFloat FormatOf(DType dtype) {
  switch (dtype) {
    case DType::kFloat16:
      return {5, 10, 15, Specials::kIeee};
    case DType::kBfloat16:
      return {8, 7, 127, Specials::kIeee};
    case DType::kFloat8E4M3Fn:
      return {4, 3, 7, Specials::kNanAtTop};
    case DType::kFloat8E4M3Fnuz:
      return {4, 3, 8, Specials::kNanAtNegZero};
    case DType::kFloat8E5M2:
      return {5, 2, 15, Specials::kIeee};
    case DType::kFloat8E5M2Fnuz:
      return {5, 2, 16, Specials::kNanAtNegZero};
    default:
      return {2, 1, 1, Specials::kNone};
  }
}

// E8M0 is a bare exponent: no sign, no zero, and 255 for NaN. Ties go up.
uint8_t EncodeExponent(double value, bool saturate) {
  if (std::isnan(value)) return 255;
  const double exponent = std::logb(std::abs(value) / 0.75) + 127;
  return saturate || (exponent >= 0 && exponent <= 254) ? static_cast<uint8_t>(std::clamp(exponent, 0.0, 254.0)) : 255;
}

template <class T>
T Load(const void* data, int64_t index) {
  T value;
  std::memcpy(&value, static_cast<const char*>(data) + index * sizeof(T), sizeof(T));
  return value;
}

template <class T>
void Store(void* data, int64_t index, T value) {
  std::memcpy(static_cast<char*>(data) + index * sizeof(T), &value, sizeof(T));
}

int64_t Truncate(double value, bool to_unsigned) {
  if (std::isnan(value)) return 0;
  if (value < 0x1p63) return static_cast<int64_t>(std::max(value, -0x1p63));
  if (!to_unsigned) return std::numeric_limits<int64_t>::max();
  return value < 0x1p64 ? static_cast<int64_t>(static_cast<uint64_t>(value)) : -1;
}

}  // namespace

double LoadDouble(DType dtype, const void* data, int64_t index) {
  switch (dtype) {
    case DType::kFloat32:
      return Load<float>(data, index);
    case DType::kFloat64:
      return Load<double>(data, index);
    case DType::kUint64:
      return static_cast<double>(Load<uint64_t>(data, index));
    case DType::kFloat16:
    case DType::kBfloat16:
      return FormatOf(dtype).Decode(Load<uint16_t>(data, index));
    case DType::kFloat8E8M0: {
      const int exponent = Load<uint8_t>(data, index);
      return exponent == 255 ? kNan : std::ldexp(1.0, exponent - 127);
    }
    default:
      return IsFloat(dtype) ? FormatOf(dtype).Decode(Load<uint8_t>(data, index))
                            : static_cast<double>(LoadInt(dtype, data, index));
  }
}

void StoreDouble(DType dtype, void* data, int64_t index, double value, bool saturate) {
  switch (dtype) {
    case DType::kFloat32:
      return Store(data, index, static_cast<float>(value));
    case DType::kFloat64:
      return Store(data, index, value);
    case DType::kBool:
      return Store<uint8_t>(data, index, value != 0 ? 1 : 0);
    case DType::kFloat16:
    case DType::kBfloat16:
      return Store<uint16_t>(data, index, FormatOf(dtype).Encode(value, /*saturate=*/false));
    case DType::kFloat8E8M0:
      return Store(data, index, EncodeExponent(value, saturate));
    default:
      if (IsFloat(dtype)) return Store<uint8_t>(data, index, FormatOf(dtype).Encode(value, saturate));
      return StoreInt(dtype, data, index, Truncate(value, dtype == DType::kUint64));
  }
}

int64_t LoadInt(DType dtype, const void* data, int64_t index) {
  switch (dtype) {
    case DType::kInt64:
    case DType::kUint64:
      return Load<int64_t>(data, index);
    case DType::kInt32:
      return Load<int32_t>(data, index);
    case DType::kUint32:
      return Load<uint32_t>(data, index);
    case DType::kInt16:
      return Load<int16_t>(data, index);
    case DType::kUint16:
      return Load<uint16_t>(data, index);
    case DType::kBool:
      return Load<uint8_t>(data, index) != 0 ? 1 : 0;
    default:
      if (IsFloat(dtype)) return Truncate(LoadDouble(dtype, data, index), /*to_unsigned=*/false);
      return IsSignedInteger(dtype) ? Load<int8_t>(data, index) : Load<uint8_t>(data, index);
  }
}

void StoreInt(DType dtype, void* data, int64_t index, int64_t value) {
  if (dtype == DType::kFloat32) return Store(data, index, static_cast<float>(value));  // Rounds once, not twice.
  if (IsFloat(dtype) || dtype == DType::kBool) return StoreDouble(dtype, data, index, static_cast<double>(value));
  switch (const int bits = BitsOf(dtype)) {
    case 64:
      return Store(data, index, value);
    case 32:
      return Store(data, index, static_cast<uint32_t>(value));
    case 16:
      return Store(data, index, static_cast<uint16_t>(value));
    default: {
      const int spare = std::max(8 - bits, 0);
      const auto high = static_cast<uint8_t>(value << spare);
      return Store<uint8_t>(data, index, IsSignedInteger(dtype) ? static_cast<int8_t>(high) >> spare : high >> spare);
    }
  }
}

}  // namespace upflow
