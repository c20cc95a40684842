#include "backends/cpu/compiler/generic/operators.h"

#include <algorithm>
#include <limits>
#include <numbers>

#include "backends/cpu/compiler/generic/convert.h"
#include "backends/cpu/compiler/generic/library.h"
#include "backends/cpu/compiler/generic/tile.h"
#include "backends/cpu/compiler/vector_math.h"

namespace upflow::cpu {
namespace {

using enum Scalar;

constexpr double kInfinity = std::numeric_limits<double>::infinity();

struct Arguments {
  Value x, y, z;
  double alpha, beta;
  Value mask;
};

const LibraryFunction* FindInLibrary(std::string_view op) {
  return std::find_if(std::begin(kLibrary), std::end(kLibrary), [&](const auto& entry) { return entry.op == op; });
}

Value CallLibrary(std::string_view op, const Value& x, const Value& y) {
  Builder& b = x.builder();
  const int lanes = std::max(x.lanes(), y.lanes());
  const size_t entry = (FindInLibrary(op) - kLibrary) * sizeof(LibraryFunction) + offsetof(LibraryFunction, call);
  const Pointer function = (b.PointerArgument(offsetof(Tile, library), kU8) + entry).LoadPointer(kU8);
  const Pointer xs = b.StackArray(kF64, 2 * lanes);
  const Pointer ys = xs + lanes;
  xs.Store(Broadcast(Cast(x, kF64), lanes));
  ys.Store(Broadcast(Cast(y, kF64), lanes));
  b.For(0, lanes, [&](const Value& i) { (xs + i).Store(function.Call((xs + i).Load(), (ys + i).Load())); });
  return Cast(xs.Load(lanes), x.scalar());
}

Value AnyExp(const Value& x) { return x.scalar() == kF32 ? Exp(x) : CallLibrary("Exp", x, x); }
Value AnyLog(const Value& x) { return x.scalar() == kF32 ? Log(x) : CallLibrary("Log", x, x); }
Value AnyTanh(const Value& x) { return x.scalar() == kF32 ? Tanh(x) : CallLibrary("Tanh", x, x); }
Value AnyErf(const Value& x) { return x.scalar() == kF32 ? Erf(x) : CallLibrary("Erf", x, x); }
Value AnySigmoid(const Value& x) { return x.scalar() == kF32 ? Sigmoid(x) : 1 / (1 + AnyExp(-x)); }

Value AnyGelu(const Value& x) { return x.scalar() == kF32 ? Gelu(x) : 0.5 * x * (1 + AnyErf(x / std::numbers::sqrt2)); }

Value AnyGeluTanh(const Value& x) {
  if (x.scalar() == kF32) return GeluTanh(x);
  return 0.5 * x * (1 + AnyTanh(std::numbers::sqrt2 * std::numbers::inv_sqrtpi * (x + 0.044715 * x * x * x)));
}

// For x <= 0, without the cancellation near zero.
Value ExpMinusOne(const Value& x) {
  const Value half = AnyTanh(0.5 * x);
  return 2 * half / (1 - half);
}

Value Softplus(const Value& x) {
  const Value small = AnyExp(-Abs(x));
  const Value sum = 1 + small;
  // The quotient undoes the rounding of `sum`.
  return Max(x, 0) + Select(sum == 1, small, AnyLog(sum) * (small / (sum - 1)));
}

Value Ramp(const Value& x) { return Min(Max(x, 0), 1); }

Value Sign(const Value& x) {
  const Value positive = Select(x > 0, 1, x);
  return Select(x < 0, -1, positive);
}

// A shift by the width or more gives zero.
Value Shift(const Arguments& a, Value (*shift)(const Value&, const Value&)) {
  const int width = 8 * SizeOf(a.x.scalar());
  return Select(a.y < width, shift(a.x, a.y & (width - 1)), 0);
}

Value AnyLane(const Value& condition) {
  const Value bytes = Cast(condition, kU8);
  return Reduce(bytes.lanes() >= 4 ? Bitcast(bytes, kU32) : bytes, operator|) != 0;
}

// Angles beyond the vector code's range are rare enough to leave to the library.
Value OfAngle(std::string_view op, Value (*function)(const Value&), const Value& x) {
  const Value is_huge = Abs(x) > kLargestAngle;
  const Variable result = x.builder().Declare(function(x));
  x.builder().If(AnyLane(is_huge), [&] { result.Set(Select(is_huge, CallLibrary(op, x, x), result.Get())); });
  return result.Get();
}

void RaiseIf(const Value& condition, const Value& mask, const std::function<void(const Pointer& fault)>& describe) {
  Builder& b = condition.builder();
  b.If(AnyLane(mask.empty() ? condition : condition & mask), [&] {
    const Pointer fault = b.PointerArgument(offsetof(Tile, fault), kI64);
    b.If(fault.Load() == int64_t{Fault::kNone}, [&] { describe(fault); });
  });
}

// Counts a negative index from the end of `a.y` elements. One that is out of range is a Fault, and becomes 0.
Value CheckedIndex(const Arguments& a) {
  const Value index = Select(a.x < 0, a.x + a.y, a.x);
  const Value is_wrong = Cast(index, kU64) >= Cast(a.y, kU64);
  RaiseIf(is_wrong, a.mask, [&](const Pointer& fault) {
    const auto field = [&](size_t offset) { return fault + offset / sizeof(int64_t); };
    field(offsetof(Fault, kind)).Store(int64_t{Fault::kIndexOutOfRange});
    field(offsetof(Fault, index)).Store(Reduce(Select(is_wrong, a.x, INT64_MIN), Max));
    field(offsetof(Fault, extent)).Store(a.y);
  });
  return Select(is_wrong, 0, index);
}

// The processor traps on a divisor of 0, and on the lowest number over -1. Both become 1 here.
Value HarmlessDivisor(const Arguments& a) {
  RaiseIf(a.y == 0, a.mask, [](const Pointer& fault) { fault.Store(int64_t{Fault::kDivisionByZero}); });
  return Select(IsSigned(a.y.scalar()) ? (a.y == 0) | (a.y == -1) : a.y == 0, 1, a.y);
}

Value Divide(const Arguments& a) {
  if (IsFloat(a.x.scalar())) return a.x / a.y;
  const Value quotient = a.x / HarmlessDivisor(a);
  return IsSigned(a.x.scalar()) ? Select(a.y == -1, -quotient, quotient) : quotient;
}

// With the sign of the dividend.
Value Remainder(const Arguments& a) {
  return IsFloat(a.x.scalar()) ? CallLibrary("Remainder", a.x, a.y) : a.x % HarmlessDivisor(a);
}

// With the sign of the divisor.
Value Modulo(const Arguments& a) {
  const Value rest = Remainder(a);
  return Select((rest != 0) & ((rest < 0) ^ (a.y < 0)), rest + a.y, rest);
}

// Exact, and wrapping. A negative exponent truncates the reciprocal.
Value IntegerPower(const Arguments& a) {
  Builder& b = a.x.builder();
  const int lanes = std::max(a.x.lanes(), a.y.lanes());
  const Variable power = b.Declare(b.Constant({a.x.scalar(), lanes}, 1));
  const Variable square = b.Declare(a.x);
  b.For(0, 64, [&](const Value& bit) {
    const Value is_set = (Cast(a.y, kI64) >> bit & 1) != 0;
    power.Set(Select(is_set, power.Get() * square.Get(), power.Get()));
    square.Set(square.Get() * square.Get());
  });
  return Select((a.y < 0) & (Abs(a.x) != 1), 0, power.Get());
}

// An int64 that orders as the float32 `x` does, with NaN above all, and then as the 32 low bits of the int64 `y`.
Value OrderKey(const Arguments& a) {
  const Value magnitude = Bitcast(a.x, kI32) & INT32_MAX;
  const Value rank = Select(IsNan(a.x), INT32_MAX, Select(Bitcast(a.x, kI32) < 0, -magnitude, magnitude));
  return Cast(rank, kI64) << 32 | (a.y & UINT32_MAX);
}

struct Operator {
  std::string_view name;
  Value (*apply)(const Arguments& a);
};

constexpr Operator kOperators[] = {
    {"Abs", [](const Arguments& a) { return Abs(a.x); }},
    {"Add", [](const Arguments& a) { return a.x + a.y; }},
    {"And", [](const Arguments& a) { return a.x & a.y; }},
    {"Ceil", [](const Arguments& a) { return Ceil(a.x); }},
    {"Celu", [](const Arguments& a) { return Select(a.x < 0, a.alpha * ExpMinusOne(a.x / a.alpha), a.x); }},
    {"CheckedIndex", CheckedIndex},
    {"Div", Divide},
    {"Elu", [](const Arguments& a) { return Select(a.x < 0, a.alpha * ExpMinusOne(a.x), a.x); }},
    {"Equal", [](const Arguments& a) { return a.x == a.y; }},
    {"Floor", [](const Arguments& a) { return Floor(a.x); }},
    {"Gelu", [](const Arguments& a) { return AnyGelu(a.x); }},
    {"GeluTanh", [](const Arguments& a) { return AnyGeluTanh(a.x); }},
    {"Greater", [](const Arguments& a) { return a.x > a.y; }},
    {"GreaterOrEqual", [](const Arguments& a) { return a.x >= a.y; }},
    {"HardSigmoid", [](const Arguments& a) { return Ramp(a.alpha * a.x + a.beta); }},
    {"HardSwish", [](const Arguments& a) { return a.x * Ramp(a.x * (1.0 / 6) + 0.5); }},
    {"IntegerPow", IntegerPower},
    {"IsNaN", [](const Arguments& a) { return IsNan(a.x); }},
    {"IsFinite", [](const Arguments& a) { return Abs(a.x) < kInfinity; }},
    {"LeakyRelu", [](const Arguments& a) { return Select(a.x < 0, a.alpha * a.x, a.x); }},
    {"Less", [](const Arguments& a) { return a.x < a.y; }},
    {"LessOrEqual", [](const Arguments& a) { return a.x <= a.y; }},
    {"Max", [](const Arguments& a) { return Maximum(a.x, a.y); }},
    {"Min", [](const Arguments& a) { return Minimum(a.x, a.y); }},
    {"Mish", [](const Arguments& a) { return a.x * AnyTanh(Softplus(a.x)); }},
    {"Modulo", Modulo},
    {"Mul", [](const Arguments& a) { return a.x * a.y; }},
    {"Neg", [](const Arguments& a) { return -a.x; }},
    {"Not", [](const Arguments& a) { return ~a.x; }},
    {"Or", [](const Arguments& a) { return a.x | a.y; }},
    {"OrderKey", OrderKey},
    {"PRelu", [](const Arguments& a) { return Select(a.x < 0, a.x * a.y, a.x); }},
    {"Reciprocal", [](const Arguments& a) { return 1 / a.x; }},
    {"Relu", [](const Arguments& a) { return Max(a.x, 0); }},
    {"Remainder", Remainder},
    {"Round", [](const Arguments& a) { return RoundToEven(a.x); }},
    {"Selu", [](const Arguments& a) { return a.beta * Select(a.x < 0, a.alpha * ExpMinusOne(a.x), a.x); }},
    {"ShiftLeft", [](const Arguments& a) { return Shift(a, operator<<); }},
    {"ShiftRight", [](const Arguments& a) { return Shift(a, operator>>); }},
    {"Shrink",
     [](const Arguments& a) { return Select(a.x < -a.alpha, a.x + a.beta, Select(a.x > a.alpha, a.x - a.beta, 0)); }},
    {"Sigmoid", [](const Arguments& a) { return AnySigmoid(a.x); }},
    {"Sign", [](const Arguments& a) { return Sign(a.x); }},
    {"Softplus", [](const Arguments& a) { return Softplus(a.x); }},
    {"Softsign", [](const Arguments& a) { return a.x / (1 + Abs(a.x)); }},
    {"Sqrt", [](const Arguments& a) { return Sqrt(a.x); }},
    {"Sub", [](const Arguments& a) { return a.x - a.y; }},
    {"Swish", [](const Arguments& a) { return a.x * AnySigmoid(a.alpha * a.x); }},
    {"ThresholdedRelu", [](const Arguments& a) { return Select(a.x > a.alpha, a.x, 0); }},
    {"ToInt32", [](const Arguments& a) { return Cast(Select(IsNan(a.x), 0, a.x), Scalar::kI32); }},
    {"Where", [](const Arguments& a) { return Select(a.x, a.y, a.z); }},
    {"Xor", [](const Arguments& a) { return a.x ^ a.y; }},
};

// In float64, these are the library's.
constexpr Operator kFloat32Operators[] = {
    {"Acos", [](const Arguments& a) { return Acos(a.x); }},
    {"Acosh", [](const Arguments& a) { return Acosh(a.x); }},
    {"Asin", [](const Arguments& a) { return Asin(a.x); }},
    {"Asinh", [](const Arguments& a) { return Asinh(a.x); }},
    {"Atan", [](const Arguments& a) { return Atan(a.x); }},
    {"Atanh", [](const Arguments& a) { return Atanh(a.x); }},
    {"Cos", [](const Arguments& a) { return OfAngle("Cos", Cos, a.x); }},
    {"Cosh", [](const Arguments& a) { return Cosh(a.x); }},
    {"Erf", [](const Arguments& a) { return Erf(a.x); }},
    {"Exp", [](const Arguments& a) { return Exp(a.x); }},
    {"Log", [](const Arguments& a) { return Log(a.x); }},
    {"Pow", [](const Arguments& a) { return Pow(a.x, a.y); }},
    {"Sin", [](const Arguments& a) { return OfAngle("Sin", Sin, a.x); }},
    {"Sinh", [](const Arguments& a) { return Sinh(a.x); }},
    {"Tan", [](const Arguments& a) { return OfAngle("Tan", Tan, a.x); }},
    {"Tanh", [](const Arguments& a) { return Tanh(a.x); }},
};

}  // namespace

Value Maximum(const Value& x, const Value& y) {
  return IsFloat(y.scalar()) ? Select(IsNan(y), y, Max(x, y)) : Max(x, y);
}

Value Minimum(const Value& x, const Value& y) {
  return IsFloat(y.scalar()) ? Select(IsNan(y), y, Min(x, y)) : Min(x, y);
}

Value ApplyOperator(Builder& b, const Instruction& instruction, std::span<const Value> inputs, const Value& mask) {
  const auto input = [&](size_t index) { return inputs[std::min(index, inputs.size() - 1)]; };
  const Operator* found = std::ranges::find(kOperators, instruction.op, &Operator::name);
  if (found == std::end(kOperators) && input(0).scalar() == kF32) {
    const Operator* narrow = std::ranges::find(kFloat32Operators, instruction.op, &Operator::name);
    if (narrow != std::end(kFloat32Operators)) found = narrow;
  }
  if (found != std::end(kOperators)) {
    return found->apply({input(0), input(1), input(2), instruction.alpha, instruction.beta, mask});
  }
  if (FindInLibrary(instruction.op) != std::end(kLibrary)) return CallLibrary(instruction.op, input(0), input(1));
  b.Fail(Unsupported("a formula has the unknown operator {}", instruction.op));
  return b.Constant({ScalarOf(instruction.dtype)}, 0);
}

}  // namespace upflow::cpu
