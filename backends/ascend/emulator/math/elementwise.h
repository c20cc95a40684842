#pragma once

#include "backends/ascend/emulator/math/value.h"

namespace upflow::emulator {

// Arithmetic runs in wide cells, and a result is fitted to its type only by Cast() or when it is stored.
Value Cast(const Value& x, aclDataType type);
// Cast() as the device's Cast operator does it, whose narrowing of i32 to i8 is exact only near zero.
Value DeviceCast(const Value& x, aclDataType type);
// A scalar argument in the type that it promotes to beside `tensor`. A float keeps its precision.
Value Beside(const Value& tensor, const Value& scalar);

// Integers go through `whole` if there is one, and otherwise become f32.
Value Map(const Value& x, std::function<double(double)> real, int64_t (*whole)(int64_t) = nullptr);
Value Test(const Value& x, bool (*predicate)(double));

enum class Binary {
  kAdd,
  kSubtract,
  kMultiply,
  kDivide,
  kTruncatedDivide,
  kFlooredDivide,
  kFmod,
  kRemainder,
  kPower,
  kMax,
  kMin,
  kBitAnd,
  kBitOr,
  kBitXor,
  kShiftLeft,
  kShiftRight,
};

// Promotes and broadcasts. kDivide makes integers f32.
Value Apply(Binary operation, const Value& a, const Value& b);
// a[i * a_step] = a[i * a_step] op b[i], so a step of 0 folds `b` into one cell.
void ApplyInPlace(Binary operation, aclDataType type, Cell* a, int64_t a_step, const Cell* b, int64_t count);

inline Value operator+(const Value& a, const Value& b) { return Apply(Binary::kAdd, a, b); }
inline Value operator-(const Value& a, const Value& b) { return Apply(Binary::kSubtract, a, b); }
inline Value operator*(const Value& a, const Value& b) { return Apply(Binary::kMultiply, a, b); }
inline Value operator/(const Value& a, const Value& b) { return Apply(Binary::kDivide, a, b); }
Value Scale(const Value& x, double factor);

// The outcomes for which a comparison is true.
enum Outcome : uint8_t { kLess = 1, kEqual = 2, kGreater = 4, kUnordered = 8 };
Value Compare(int outcomes, const Value& a, const Value& b);

Value Select(const Value& condition, const Value& if_true, const Value& if_false);
// Either bound may be absent.
Value Clamp(const Value& x, const Value& low, const Value& high);

Value Abs(const Value& x);
Value Negate(const Value& x);
Value Relu(const Value& x);
Value LeakyRelu(const Value& x, double slope);
Value PRelu(const Value& x, const Value& slopes);
Value Sigmoid(const Value& x);
Value HardSigmoid(const Value& x, double alpha, double beta);
Value HardSwish(const Value& x);
Value Gelu(const Value& x, bool approximate);
Value Shrink(const Value& x, double lambda, double bias);
Value Exp(const Value& x);
Value Log(const Value& x);
Value Sqrt(const Value& x);
Value Erf(const Value& x);
Value Tanh(const Value& x);
Value Power(const Value& x, double exponent);

}  // namespace upflow::emulator
