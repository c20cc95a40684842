#include "backends/ascend/emulator/math/types.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <limits>

namespace upflow::emulator {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct FloatFormat {
  int fraction_bits;
  int min_exponent;
  double max;
};

constexpr FloatFormat kFloat16{10, -14, 65504};
constexpr FloatFormat kBfloat16{7, -126, 0x1.FEp127};
constexpr FloatFormat kHf32{10, -126, 0x1.FFCp127};

// Adding a number whose last place is the format's last place makes the hardware round to nearest even.
double Round(double value, FloatFormat format) {
  const int exponent = static_cast<int>(std::bit_cast<uint64_t>(value) >> 52 & 0x7FF) - 1023;
  const uint64_t biased = std::clamp(exponent, format.min_exponent, 128) - format.fraction_bits + 52 + 1023;
  const double shift = std::bit_cast<double>(biased << 52);
  const double rounded = (std::fabs(value) + shift) - shift;
  return std::copysign(rounded > format.max ? kInfinity : rounded, value);
}

struct Half {
  uint16_t bits;

  Half() = default;
  explicit Half(double exact) {
    const double magnitude = std::fabs(exact);
    if (!std::isfinite(exact)) {
      bits = std::isnan(exact) ? 0x7E00 : 0x7C00;
    } else if (magnitude < 0x1p-14) {
      bits = static_cast<uint16_t>(magnitude * 0x1p24);
    } else {
      bits = std::bit_cast<uint32_t>(static_cast<float>(magnitude * 0x1p-112)) >> 13;
    }
    if (std::signbit(exact)) bits |= 0x8000;
  }

  operator double() const {
    const uint64_t magnitude = bits & 0x7FFF;
    const uint64_t rebias = magnitude >= 0x7C00 ? 2047 - 31 : 1023 - 15;
    const double value =
        magnitude < 0x400 ? magnitude * 0x1p-24 : std::bit_cast<double>((magnitude << 42) + (rebias << 52));
    return std::bit_cast<double>(std::bit_cast<uint64_t>(value) | static_cast<uint64_t>(bits >> 15) << 63);
  }
};

struct Brain {
  uint16_t bits;

  Brain() = default;
  explicit Brain(double exact) : bits(std::bit_cast<uint32_t>(static_cast<float>(exact)) >> 16) {}
  operator double() const { return std::bit_cast<float>(static_cast<uint32_t>(bits) << 16); }
};

// Calls `body` with a value of the type in which `type` is stored.
template <class Body>
auto WithStorage(aclDataType type, const Body& body) {
  switch (type) {
    case ACL_FLOAT:
      return body(float{});
    case ACL_FLOAT16:
      return body(Half{});
    case ACL_BF16:
      return body(Brain{});
    case ACL_DOUBLE:
      return body(double{});
    case ACL_INT8:
      return body(int8_t{});
    case ACL_INT16:
      return body(int16_t{});
    case ACL_INT32:
      return body(int32_t{});
    case ACL_INT64:
      return body(int64_t{});
    case ACL_UINT16:
      return body(uint16_t{});
    case ACL_UINT32:
      return body(uint32_t{});
    case ACL_UINT64:
      return body(uint64_t{});
    default:
      return body(uint8_t{});
  }
}

template <class T>
T Truncate(double value) {
  if (std::isnan(value)) return 0;
  if (value <= static_cast<double>(std::numeric_limits<T>::min())) return std::numeric_limits<T>::min();
  if (value >= static_cast<double>(std::numeric_limits<T>::max())) return std::numeric_limits<T>::max();
  return static_cast<T>(value);
}

}  // namespace

std::string ToString(TypeSet types) {
  std::string text;
  for (int number = 0; number <= ACL_BF16; ++number) {
    const auto type = static_cast<aclDataType>(number);
    if (types.Has(type)) text.append(text.empty() ? "" : " ").append(NameOf(type));
  }
  return text;
}

TypeClass ClassOf(aclDataType type) {
  if (type == ACL_BOOL) return TypeClass::kBool;
  return IsFloat(type) ? TypeClass::kFloat : TypeClass::kInteger;
}

size_t SizeOf(aclDataType type) {
  return WithStorage(type, [](auto element) { return sizeof(element); });
}

aclDataType Promote(aclDataType a, aclDataType b) {
  if (a == b) return a;
  if (kWideUnsigned.Has(a) || kWideUnsigned.Has(b)) return ACL_DT_UNDEFINED;
  if (ClassOf(a) != ClassOf(b)) return ClassOf(a) > ClassOf(b) ? a : b;
  if (SizeOf(a) != SizeOf(b)) return SizeOf(a) > SizeOf(b) ? a : b;
  return IsFloat(a) ? ACL_FLOAT : ACL_INT16;
}

aclDataType PromoteWithScalar(aclDataType tensor, aclDataType scalar) {
  if (ClassOf(tensor) >= ClassOf(scalar)) return tensor;
  return IsFloat(scalar) ? ACL_FLOAT : scalar;
}

// NOLINTBEGIN(bugprone-signed-char-misuse): int8_t is a number here.
void Load(aclDataType type, const std::byte* from, int64_t stride, int64_t count, Cell* to) {
  WithStorage(type, [=]<class T>(T element) {
    for (int64_t i = 0; i < count; ++i) {
      std::memcpy(&element, from + i * stride * static_cast<int64_t>(sizeof(T)), sizeof(T));
      if constexpr (std::is_integral_v<T>) {
        to[i].whole = static_cast<int64_t>(element);
        if (type == ACL_BOOL) to[i].whole = element != 0 ? 1 : 0;
      } else {
        to[i].real = element;
      }
    }
  });
}

void Store(aclDataType type, const Cell* from, int64_t count, std::byte* to, int64_t stride) {
  WithStorage(type, [=]<class T>(T element) {
    for (int64_t i = 0; i < count; ++i) {
      if constexpr (std::is_integral_v<T>) {
        element = static_cast<T>(from[i].whole);
      } else {
        element = static_cast<T>(from[i].real);
      }
      std::memcpy(to + i * stride * static_cast<int64_t>(sizeof(T)), &element, sizeof(T));
    }
  });
}

void Convert(aclDataType from, aclDataType to, Cell* cells, int64_t count) {
  const bool from_float = IsFloat(from);
  WithStorage(to, [=]<class T>(T) {
    for (Cell* cell = cells; cell != cells + count; ++cell) {
      if constexpr (std::is_integral_v<T>) {
        if (to == ACL_BOOL) {
          cell->whole = from_float ? cell->real != 0 : cell->whole != 0;
        } else {
          cell->whole = static_cast<int64_t>(from_float ? Truncate<T>(cell->real) : static_cast<T>(cell->whole));
        }
      } else {
        if (!from_float) {
          cell->real = from == ACL_UINT64 ? static_cast<double>(static_cast<uint64_t>(cell->whole)) : cell->whole;
        }
        if constexpr (std::is_floating_point_v<T>) {
          cell->real = static_cast<T>(cell->real);
        } else {
          cell->real = Round(cell->real, std::is_same_v<T, Half> ? kFloat16 : kBfloat16);
        }
      }
    }
  });
}
// NOLINTEND(bugprone-signed-char-misuse)

void Saturate(aclDataType type, Cell* cells, int64_t count) {
  if (type != ACL_FLOAT16 && type != ACL_FLOAT) return;
  const double max = type == ACL_FLOAT16 ? kFloat16.max : std::numeric_limits<float>::max();
  for (Cell* cell = cells; cell != cells + count; ++cell) {
    cell->real = std::isnan(cell->real) ? 0 : std::clamp(cell->real, -max, max);
  }
}

double RoundToHf32(double value) { return Round(value, kHf32); }

bool IsLess(aclDataType type, Cell a, Cell b) {
  if (IsFloat(type)) return a.real < b.real || (std::isnan(b.real) && !std::isnan(a.real));
  return type == ACL_UINT64 ? static_cast<uint64_t>(a.whole) < static_cast<uint64_t>(b.whole) : a.whole < b.whole;
}

}  // namespace upflow::emulator
