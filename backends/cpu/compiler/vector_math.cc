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

// A sum with this has no fraction, and holds the biased integer in its low bits.
constexpr double kExponentRounder = 0x1.8p23 + kExponentBias;

// e^(unit * r), where that exponent is within ln 2 / 2 of zero. The higher terms go in pairs, by Estrin's scheme: a
// core holds too few instructions to overlap chains as long as Horner's.
Value ExpNearZero(const Value& r, double unit) {
  const auto power = [&](int n) { return std::pow(unit, n); };
  const Value square = r * r;
  const Value high =
      MulAdd(square, 0.00138145577 * power(6), MulAdd(r, 0.00836873577 * power(5), 0.0416683899 * power(4)));
  const Value middle = MulAdd(square, high, MulAdd(r, 0.166665205 * power(3), 0.499999934 * power(2)));
  return MulAdd(square, middle, MulAdd(r, unit, 1));
}

// e^x as fraction * 2^exponent, for |x| below a few hundred.
struct ExpParts {
  Value fraction;
  Value biased_exponent;  // In the low bits.
};

ExpParts SplitExp(const Value& x) {
  const Value shifted = MulAdd(x, std::numbers::log2e, kExponentRounder);
  const Value n = shifted - kExponentRounder;
  const Value r = MulAdd(n, -kLn2Low, MulAdd(n, -kLn2High, x));  // |r| <= ln 2 / 2
  return {ExpNearZero(r, 1), Bitcast(shifted, kI32)};
}

Value PowerOfTwo(const Value& biased_exponent) { return Bitcast(biased_exponent << kMantissaBits, kF32); }

// For x whose result is a normal number. Any other x gives some float.
Value ExpInRange(const Value& x) {
  const auto [fraction, biased_exponent] = SplitExp(x);
  return fraction * PowerOfTwo(biased_exponent);
}

// Likewise. In this base, the fraction of x is exact.
Value Exp2InRange(const Value& x) {
  const Value shifted = x + kExponentRounder;
  return ExpNearZero(x - (shifted - kExponentRounder), std::numbers::ln2) * PowerOfTwo(Bitcast(shifted, kI32));
}

constexpr double kHalfPi = std::numbers::pi / 2;
// What float32 loses of it.
constexpr double kHalfPiLow = kHalfPi - static_cast<float>(kHalfPi);

// x as quarters * pi / 2 + r, with |r| <= pi / 4.
struct Angle {
  Value quarters;
  Value sine;  // Of r, as is the cosine.
  Value cosine;

  Value SineAfter(int more_quarters) const {
    const Value turned = quarters + more_quarters;
    const Value magnitude = Select((turned & 1) != 0, cosine, sine);
    return Bitcast(Bitcast(magnitude, kI32) ^ (turned & 2) << 30, kF32);
  }
};

// In float64, where the product of `quarters` and the first 29 bits of pi / 2 is exact.
Angle SplitAngle(const Value& x) {
  constexpr double kRounder = 0x1.8p52;
  const Value wide = Cast(x, kF64);
  const Value quarters = MulAdd(wide, 1 / kHalfPi, kRounder) - kRounder;
  const Value r = Cast(MulAdd(quarters, -0x1.10b4611a62633p-30, MulAdd(quarters, -0x1.921fb54p0, wide)), kF32);
  const Value square = r * r;
  const Value sine = MulAdd(r * square, Polynomial(square, {-0.000195152032, 0.00833216018, -0.166666546}), r);
  return {Cast(quarters, kI32), CopySign(sine, r),
          Polynomial(square, {2.44330658e-05, -0.00138873155, 0.0416666457, -0.5, 1})};
}

// For a up to 1/2, asin(a). Beyond, half of acos(a).
Value ReducedArcsine(const Value& a) {
  const Value square = Select(a > 0.5, MulAdd(a, -0.5, 0.5), a * a);
  const Value r = Select(a > 0.5, Sqrt(square), a);
  return MulAdd(r * square, Polynomial(square, {0.0421663588, 0.024179487, 0.0454703812, 0.074952976, 0.166667525}), r);
}

// e^a / 2, which is finite for a little longer than e^a.
Value HalfExp(const Value& a) { return Exp(Select(a > 88, a - 1, a)) * Select(a > 88, std::numbers::e / 2, 0.5); }

// log(1 + x). The second term undoes the rounding of the sum.
Value LogOfOnePlus(const Value& x) {
  const Value sum = 1 + x;
  return Log(sum) + Select(sum < INFINITY, (x - (sum - 1)) / sum, 0);
}

// Beyond this, sqrt(x^2 + 1) and sqrt(x^2 - 1) are x.
constexpr double kHyperbolaIsStraight = 0x1p13;

// log2(a) of a float64 that came from a float32, to 11 digits.
Value WideLog2(const Value& a) {
  constexpr int64_t kSqrtHalfBits = 0x3fe6a09e667f3bcd;
  const Value bits = Bitcast(a, kI64) - kSqrtHalfBits;
  const Value n = Cast(Cast(Bitcast(bits, kU64) >> 32, kI32) >> 20, kF64);
  const Value m = Bitcast((bits & ((int64_t{1} << 52) - 1)) + kSqrtHalfBits, kF64);
  const Value s = (m - 1) / (m + 1);
  const Value series = Polynomial(s * s, {1.0 / 13, 1.0 / 11, 1.0 / 9, 1.0 / 7, 1.0 / 5, 1.0 / 3, 1});
  return Select(a == 0, -INFINITY, Select(a < INFINITY, MulAdd(s * series, 2 * std::numbers::log2e, n), a));
}

// 2^x in float64, to 9 digits wherever float32 can hold it.
Value WideExp2(const Value& x) {
  constexpr double kRounder = 0x1.8p52 + 1023;
  const Value bounded = Min(Max(x, -200.0), 200.0);
  const Value shifted = bounded + kRounder;
  const Value r = (bounded - (shifted - kRounder)) * std::numbers::ln2;
  return Polynomial(r, {1.0 / 40320, 1.0 / 5040, 1.0 / 720, 1.0 / 120, 1.0 / 24, 1.0 / 6, 0.5, 1, 1}) *
         Bitcast(Bitcast(shifted, kI64) << 52, kF64);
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
  const Value a = Abs(x);
  const Value square = x * x;
  const Value high =
      MulAdd(square, MulAdd(a, 5.33832073e-06, -2.86476541e-05), MulAdd(a, -0.000496813452, 0.00749363365));
  const Value low = MulAdd(square, MulAdd(a, -0.052757774, -0.459136614), MulAdd(a, -1.15111148, -1));
  const Value log2_tail = MulAdd(square * square, high, low);
  const Value positive_part = MulAdd(x, 0.5, 0.5 * a);  // NaN at -infinity, as the definition has it.
  return Select(a < 6, MulAdd(-a, Exp2InRange(log2_tail), positive_part), positive_part);
}

// (1 + tanh(u)) / 2 is the sigmoid of 2u.
Value GeluTanh(const Value& x) {
  constexpr double kTwiceScale = 2 * std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  return x * Sigmoid(x * MulAdd(x * x, kTwiceScale * 0.044715, kTwiceScale));
}

Value Sin(const Value& x) { return SplitAngle(x).SineAfter(0); }
Value Cos(const Value& x) { return SplitAngle(x).SineAfter(1); }

Value Tan(const Value& x) {
  const Angle angle = SplitAngle(x);
  return angle.SineAfter(0) / angle.SineAfter(1);
}

Value Asin(const Value& x) {
  const Value reduced = ReducedArcsine(Abs(x));
  return CopySign(Select(Abs(x) > 0.5, MulAdd(reduced, -2, kHalfPi) + kHalfPiLow, reduced), x);
}

Value Acos(const Value& x) {
  const Value reduced = ReducedArcsine(Abs(x));
  const Value outer = Select(x < 0, 2 * kHalfPi - MulAdd(reduced, 2, -2 * kHalfPiLow), 2 * reduced);
  return Select(Abs(x) > 0.5, outer, kHalfPi - (CopySign(reduced, x) - kHalfPiLow));
}

Value Atan(const Value& x) {
  const Value a = Abs(x);
  const Value t = Select(a > 1, 1 / a, a);
  const Value inner = MulAdd(t * (t * t),
                             Polynomial(t * t, {-0.0017936154, 0.0109145789, -0.0311777985, 0.0579575487, -0.0840344787,
                                                0.10952185, -0.142642415, 0.199985483, -0.333332991}),
                             t);
  return CopySign(Select(a > 1, kHalfPi - (inner - kHalfPiLow), inner), x);
}

Value Sinh(const Value& x) {
  const Value a = Abs(x);
  const Value near_zero =
      MulAdd(a * (a * a), Polynomial(a * a, {2.81695137e-06, 0.000198361598, 0.00833335006, 0.166666665}), a);
  const Value half = HalfExp(a);
  return CopySign(Select(a < 1, near_zero, half - 0.25 / half), x);
}

Value Cosh(const Value& x) {
  const Value half = HalfExp(Abs(x));
  return half + 0.25 / half;
}

Value Asinh(const Value& x) {
  const Value a = Abs(x);
  const Value is_straight = a > kHyperbolaIsStraight;
  const Value above_one = Select(is_straight, a - 1, a + a * a / (1 + Sqrt(MulAdd(a, a, 1))));
  return CopySign(LogOfOnePlus(above_one) + Select(is_straight, std::numbers::ln2, 0.0), x);
}

Value Acosh(const Value& x) {
  const Value is_straight = x > kHyperbolaIsStraight;
  const Value t = Select(x < 1, NAN, x - 1);
  const Value above_one = Select(is_straight, t, t + Sqrt(MulAdd(t, t, t + t)));
  return LogOfOnePlus(above_one) + Select(is_straight, std::numbers::ln2, 0.0);
}

Value Atanh(const Value& x) {
  const Value a = Select(Abs(x) > 1, NAN, Abs(x));
  return CopySign(0.5 * LogOfOnePlus((a + a) / (1 - a)), x);
}

Value Pow(const Value& x, const Value& y) {
  const Value a = Abs(x);
  const Value magnitude = Cast(WideExp2(Cast(y, kF64) * WideLog2(Cast(a, kF64))), kF32);
  const Value is_whole = Floor(y) == y;
  const Value is_odd = is_whole & (Floor(y * 0.5) * 2 != y);
  const Value power = Select(is_odd, CopySign(magnitude, x), magnitude);
  const Value is_one = (y == 0) | (x == 1) | ((a == 1) & (Abs(y) == INFINITY));
  return Select(is_one, 1, Select((x < 0) & (a < INFINITY) & ~is_whole, NAN, power));
}

}  // namespace upflow::cpu
