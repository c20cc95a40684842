// The coefficients are weighted minimax fits (Lawson's algorithm) over the ranges that each function names.

#include "backends/cpu/compiler/vector_math.h"

#include <cmath>
#include <numbers>

#include "backends/cpu/compiler/builder.h"

namespace upflow::cpu {
namespace {

using enum Scalar;

// ln 2 in two parts. The first has so few bits that its product with an exponent is exact.
constexpr double kLn2High = 0.693359375;
constexpr double kLn2Low = std::numbers::ln2 - kLn2High;
constexpr int kMantissaBits = 23;
constexpr int kExponentBias = 127;

// e^x as fraction * 2^exponent, for |x| below a few hundred.
struct ExpParts {
  Value fraction;
  Value biased_exponent;  // In the low bits.
};

ExpParts SplitExp(const Value& x) {
  // A sum this large has no fraction, and holds the integer in its low bits.
  constexpr double kRounder = 0x1.8p23 + kExponentBias;
  const Value shifted = MulAdd(x, std::numbers::log2e, kRounder);
  const Value n = shifted - kRounder;
  const Value r = MulAdd(n, -kLn2Low, MulAdd(n, -kLn2High, x));  // |r| <= ln 2 / 2
  return {Polynomial(r, {0.00138145577, 0.00836873577, 0.0416683899, 0.166665205, 0.499999934, 1, 1}),
          Bitcast(shifted, kI32)};
}

Value PowerOfTwo(const Value& biased_exponent) { return Bitcast(biased_exponent << kMantissaBits, kF32); }

// For x whose result is a normal number. Any other x gives some float.
Value ExpInRange(const Value& x) {
  const auto [fraction, biased_exponent] = SplitExp(x);
  return fraction * PowerOfTwo(biased_exponent);
}

}  // namespace

Value Polynomial(const Value& x, std::initializer_list<double> coefficients) {
  Value sum;
  for (const double coefficient : coefficients) sum = sum.empty() ? Value(coefficient) : MulAdd(x, sum, coefficient);
  return sum;
}

Value Exp(const Value& x) {
  const auto [fraction, biased_exponent] = SplitExp(Min(Max(x, -104.0), 89.0));
  // Two steps reach the subnormals and infinity, which one power of two cannot.
  const Value twice_biased = Cast(Cast(biased_exponent, kI16), kI32) + kExponentBias;
  const Value first = twice_biased >> 1;
  return fraction * PowerOfTwo(first) * PowerOfTwo(twice_biased - first);
}

Value ExpOfNonPositive(const Value& x) { return Select(x < -87.0, 0.0, ExpInRange(x)); }

Value Log(const Value& x) {
  const Value subnormal = x < 0x1p-126;
  // x = m * 2^n, with m between sqrt(1/2) and sqrt(2).
  constexpr int kSqrtHalfBits = 0x3f3504f3;
  const Value bits = Bitcast(Select(subnormal, x * 0x1p23, x), kI32) - kSqrtHalfBits;
  const Value n = Cast(bits >> kMantissaBits, kF32) - Select(subnormal, 23.0, 0.0);
  const Value r = Bitcast((bits & ((1 << kMantissaBits) - 1)) + kSqrtHalfBits, kF32) - 1;
  const Value rest = Polynomial(r, {-0.076362543, 0.127636331, -0.131605136, 0.142015082, -0.166233002, 0.200012353,
                                    -0.250008227, 0.333333316, -0.5});
  const Value finite = MulAdd(n, kLn2High, r + MulAdd(rest, r * r, n * kLn2Low));
  return Select(x > 0, Select(x < INFINITY, finite, x), Select(x == 0, -INFINITY, NAN));
}

Value Tanh(const Value& x) {
  const Value a = Abs(x);
  const Value square = a * a;
  const Value near_zero = MulAdd(
      a * square, Polynomial(square, {-0.00571703656, 0.020650579, -0.0537434953, 0.133314912, -0.333332839}), a);
  const Value elsewhere = 1 - 2 / (ExpInRange(Min(a + a, 20.0)) + 1);
  return CopySign(Select(a < 0.625, near_zero, elsewhere), x);
}

Value Sigmoid(const Value& x) {
  const Value small = ExpOfNonPositive(-Abs(x));
  return Select(x >= 0, 1.0, small) / (small + 1);
}

// The lower bound is just low enough to give infinity.
Value Silu(const Value& x) {
  const auto [fraction, biased_exponent] = SplitExp(-Max(Min(x, 87.0), -88.5));
  return x / MulAdd(fraction, PowerOfTwo(biased_exponent), 1);
}

Value Erf(const Value& x) {
  const Value a = Min(Abs(x), 4.0);
  const Value near_zero = MulAdd(a,
                                 Polynomial(a * a, {7.88911955e-05, -0.000802084128, 0.00518953534, -0.0268544446,
                                                    0.112836002, -0.376126271, 0.128379166}),
                                 a);
  const Value log_erfc = Polynomial(
      a, {0.000185484626, -0.00293877222, 0.0218021317, -0.103031007, -0.638232691, -1.12703598, -0.000354678448});
  return CopySign(Select(a < 1, near_zero, 1 - ExpInRange(log_erfc)), x);
}

// x * Phi(x) = max(x, 0) - |x| * Phi(-|x|), and the logarithm of that tail is close to a polynomial.
Value Gelu(const Value& x) {
  constexpr double kLn2 = std::numbers::ln2;
  const Value a = Abs(x);
  const Value log_tail =
      Polynomial(a, {5.33832073e-06 * kLn2, -2.86476541e-05 * kLn2, -0.000496813452 * kLn2, 0.00749363365 * kLn2,
                     -0.052757774 * kLn2, -0.459136614 * kLn2, -1.15111148 * kLn2, -kLn2});
  const Value positive_part = Max(x, 0);
  return Select(a < 6, MulAdd(-a, ExpInRange(log_tail), positive_part), positive_part);
}

// (1 + tanh(u)) / 2 is the sigmoid of 2u.
Value GeluTanh(const Value& x) {
  constexpr double kTwiceScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return Max(x, -100.0) * Sigmoid(x * MulAdd(x * x, kTwiceScale * 0.044715, kTwiceScale));
}

}  // namespace upflow::cpu
