#include "backends/reference/arithmetic.h"

#include <algorithm>
#include <bit>
#include <cmath>

namespace upflow::reference {
namespace {

constexpr uint64_t Bits(int64_t value) { return static_cast<uint64_t>(value); }

// The lowest int64 divided by -1 would trap.
int64_t Remainder(int64_t a, int64_t b) { return b == -1 ? 0 : a % b; }
int64_t UnsignedRemainder(int64_t a, int64_t b) { return Bits(a) % Bits(b); }

template <class T>
T WithSignOf(T divisor, T remainder) {
  return remainder != 0 && (remainder < 0) != (divisor < 0) ? remainder + divisor : remainder;
}

}  // namespace

constexpr Arithmetic kAdd = {[](double a, double b) { return a + b; },
                             [](int64_t a, int64_t b) -> int64_t { return Bits(a) + Bits(b); }};
constexpr Arithmetic kSubtract = {[](double a, double b) { return a - b; },
                                  [](int64_t a, int64_t b) -> int64_t { return Bits(a) - Bits(b); }};
constexpr Arithmetic kMultiply = {[](double a, double b) { return a * b; },
                                  [](int64_t a, int64_t b) -> int64_t { return Bits(a) * Bits(b); }};
constexpr Arithmetic kMaximum = {[](double a, double b) { return a > b || std::isnan(a) ? a : b; },
                                 [](int64_t a, int64_t b) { return std::max(a, b); },
                                 [](int64_t a, int64_t b) { return Bits(a) > Bits(b) ? a : b; }};
constexpr Arithmetic kMinimum = {[](double a, double b) { return a < b || std::isnan(a) ? a : b; },
                                 [](int64_t a, int64_t b) { return std::min(a, b); },
                                 [](int64_t a, int64_t b) { return Bits(a) < Bits(b) ? a : b; }};
constexpr Arithmetic kDivide = {[](double a, double b) { return a / b; },
                                [](int64_t a, int64_t b) -> int64_t { return b == -1 ? 0 - Bits(a) : a / b; },
                                [](int64_t a, int64_t b) -> int64_t { return Bits(a) / Bits(b); }};
constexpr Arithmetic kRemainder = {[](double a, double b) { return std::fmod(a, b); }, Remainder, UnsignedRemainder};
constexpr Arithmetic kFloorRemainder = {
    [](double a, double b) { return std::copysign(WithSignOf(b, std::fmod(a, b)), b); },
    [](int64_t a, int64_t b) { return WithSignOf(b, Remainder(a, b)); }, UnsignedRemainder};

int64_t Magnitude(DType dtype, int64_t value) {
  return value < 0 && IsSignedInteger(dtype) ? kSubtract.on_ints(0, value) : value;
}

Ints OrderKeys(const Tensor& tensor, ExtentsView dims) {
  if (!IsFloat(tensor.dtype())) {
    Ints keys = ToInts(tensor, dims);
    if (tensor.dtype() == DType::kUint64) {
      for (int64_t& key : keys) key ^= INT64_MIN;
    }
    return keys;
  }
  Ints keys;
  keys.reserve(CountOf(dims));
  for (const double value : ToDoubles(tensor, dims)) {
    const auto magnitude = std::bit_cast<int64_t>(std::abs(value));
    keys.push_back(std::isnan(value) ? kNanKey : value < 0 ? -magnitude : magnitude);
  }
  return keys;
}

}  // namespace upflow::reference
