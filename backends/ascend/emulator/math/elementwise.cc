#include "backends/ascend/emulator/math/elementwise.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "backends/ascend/emulator/math/movement.h"

namespace upflow::emulator {
namespace {

constexpr int64_t kChunk = 512;

// `body` gets a run of the first operand, already in the result's cells, and the same run of the others.
using ChunkKernel = std::function<void(Cell* first, Cell* second, const Cell* third, int64_t count)>;

Value Pointwise(aclDataType type, std::vector<Value> operands, int traits, ChunkKernel body) {
  UF_ASSIGN_OR_RETURN(const Dims dims, BroadcastDims(operands));
  for (Value& operand : operands) operand = Broadcast(operand, dims);
  const int64_t total = CountOf(dims);
  return Compute(type, dims, std::move(operands), traits, [total, body = std::move(body)](Operands in, Cell* out) {
    Cell others[2][kChunk];
    for (int64_t first = 0; first < total; first += kChunk) {
      const int64_t count = std::min(kChunk, total - first);
      for (size_t i = 0; i < in.size(); ++i) in[i].Read(first, count, i == 0 ? out + first : others[i - 1]);
      body(out + first, others[0], others[1], count);
    }
    return Ok();
  });
}

// Types without a vector kernel fall to one that handles fewer axes.
Status CheckBroadcastAxes(aclDataType type, const Value& a, const Value& b) {
  if (!TypeSet("f64 i16 u16 u64").Has(type)) return Ok();
  int axes = 0;
  int previous = -1;
  for (int64_t axis = -std::max(a.rank(), b.rank()); axis < 0; ++axis) {
    const int pattern = (a.dim(axis) == 1 ? 1 : 0) + (b.dim(axis) == 1 ? 2 : 0);
    if (pattern == 3 || pattern == previous) continue;
    previous = pattern;
    ++axes;
  }
  UF_EMU_REQUIRE(axes < 6, "{} and {} broadcast over {} merged axes, but this type allows 5", a, b, axes);
  return Ok();
}

Result<aclDataType> CommonType(const Value& a, const Value& b) {
  UF_RETURN_IF_ERROR(Check({a, b}));
  const aclDataType type = Promote(a.type(), b.type());
  UF_EMU_REQUIRE(type != ACL_DT_UNDEFINED, "{} and {} have no common type", a, b);
  UF_RETURN_IF_ERROR(CheckBroadcastAxes(type, a, b));
  return type;
}

// An operand that already has the type stays wide, as it would inside one fused kernel.
Value As(aclDataType type, const Value& x) { return x.type() == type ? x : Cast(x, type); }

double OnReals(Binary operation, double a, double b) {
  switch (operation) {
    case Binary::kAdd:
      return a + b;
    case Binary::kSubtract:
      return a - b;
    case Binary::kMultiply:
      return a * b;
    case Binary::kTruncatedDivide:
      return std::trunc(a / b);
    case Binary::kFlooredDivide:
      return std::floor(a / b);
    case Binary::kFmod:
      return std::fmod(a, b);
    case Binary::kRemainder: {
      const double rest = std::fmod(a, b);
      return rest != 0 && (rest < 0) != (b < 0) ? rest + b : rest;
    }
    case Binary::kPower:
      return b == 2 ? a * a : std::pow(a, b);
    case Binary::kMax:
      return a > b || std::isnan(a) ? a : b;
    case Binary::kMin:
      return a < b || std::isnan(a) ? a : b;
    default:
      return a / b;
  }
}

uint64_t WholePower(int64_t base, int64_t exponent) {
  if (exponent < 0 && base != 1 && base != -1) return 0;
  uint64_t result = 1;
  uint64_t square = base;
  for (uint64_t rest = exponent; rest != 0; rest >>= 1, square *= square) result *= (rest & 1) != 0 ? square : 1;
  return result;
}

// The device does not trap on a zero divisor; what it returns is not documented.
uint64_t WholeQuotient(Binary operation, int64_t a, int64_t b) {
  if (b == 0) return ~uint64_t{0};
  const uint64_t quotient = b == -1 ? 0 - static_cast<uint64_t>(a) : a / b;
  const int64_t rest = b == -1 ? 0 : a % b;
  const bool floor_differs = rest != 0 && (rest < 0) != (b < 0);
  switch (operation) {
    case Binary::kFlooredDivide:
      return quotient - (floor_differs ? 1 : 0);
    case Binary::kFmod:
      return rest;
    case Binary::kRemainder:
      return floor_differs ? rest + b : rest;
    default:
      return quotient;
  }
}

uint64_t OnWholes(Binary operation, aclDataType type, Cell first, Cell second) {
  const uint64_t a = first.whole;
  const uint64_t b = second.whole;
  switch (operation) {
    case Binary::kAdd:
      return a + b;
    case Binary::kSubtract:
      return a - b;
    case Binary::kMultiply:
      return a * b;
    case Binary::kPower:
      return WholePower(first.whole, second.whole);
    case Binary::kMax:
      return IsLess(type, first, second) ? b : a;
    case Binary::kMin:
      return IsLess(type, first, second) ? a : b;
    case Binary::kBitAnd:
      return a & b;
    case Binary::kBitOr:
      return a | b;
    case Binary::kBitXor:
      return a ^ b;
    case Binary::kShiftLeft:
      return b < 64 ? a << b : 0;
    case Binary::kShiftRight:
      if (type == ACL_UINT64) return b < 64 ? a >> b : 0;
      return first.whole >> std::min<uint64_t>(b, 63);
    default:
      return WholeQuotient(operation, first.whole, second.whole);
  }
}

}  // namespace

Value Cast(const Value& x, aclDataType type) {
  if (x.type() == type && !x.Has(Value::kArithmetic)) return x;
  const aclDataType from = x.type();
  return Pointwise(type, {x}, Value::kMovesData, [=](Cell* cells, const Cell*, const Cell*, int64_t count) {
    Convert(from, from, cells, count);
    if (type != from) Convert(from, type, cells, count);
  });
}

Value DeviceCast(const Value& x, aclDataType type) {
  if (x.type() != ACL_INT32 || type != ACL_INT8) return Cast(x, type);
  return Cast(Clamp(x, Beside(x, Whole(-2048)), Beside(x, Whole(1920))), type);
}

Value Beside(const Value& tensor, const Value& scalar) {
  if (!scalar) return scalar;
  const aclDataType type = PromoteWithScalar(tensor.type(), scalar.type());
  Cells cells = scalar.constant();
  Convert(scalar.type(), IsFloat(type) && type != ACL_DOUBLE ? ACL_FLOAT : type, cells.data(), 1);
  return Value::Constant(type, {}, std::move(cells));
}

Value Map(const Value& x, std::function<double(double)> real, int64_t (*whole)(int64_t)) {
  if (!IsFloat(x.type()) && whole != nullptr) {
    return Pointwise(x.type(), {x}, Value::kArithmetic, [whole](Cell* cells, const Cell*, const Cell*, int64_t count) {
      for (int64_t i = 0; i < count; ++i) cells[i].whole = whole(cells[i].whole);
    });
  }
  const Value reals = IsFloat(x.type()) ? x : Cast(x, ACL_FLOAT);
  return Pointwise(reals.type(), {reals}, Value::kArithmetic,
                   [real = std::move(real)](Cell* cells, const Cell*, const Cell*, int64_t count) {
                     for (int64_t i = 0; i < count; ++i) cells[i].real = real(cells[i].real);
                   });
}

Value Test(const Value& x, bool (*predicate)(double)) { return Cast(Map(x, predicate), ACL_BOOL); }

void ApplyInPlace(Binary operation, aclDataType type, Cell* a, int64_t a_step, const Cell* b, int64_t count) {
  const auto reals = [=](auto function) {
    for (int64_t i = 0; i < count; ++i) a[i * a_step].real = function(a[i * a_step].real, b[i].real);
  };
  if (!IsFloat(type)) {
    for (int64_t i = 0; i < count; ++i) a[i * a_step].whole = OnWholes(operation, type, a[i * a_step], b[i]);
  } else if (operation == Binary::kAdd) {
    reals(std::plus());
  } else if (operation == Binary::kMultiply) {
    reals(std::multiplies());
  } else {
    reals([operation](double x, double y) { return OnReals(operation, x, y); });
  }
}

Value Apply(Binary operation, const Value& a, const Value& b) {
  UF_ASSIGN_OR_RETURN(aclDataType type, CommonType(a, b));
  if (operation == Binary::kDivide && !IsFloat(type)) type = ACL_FLOAT;
  UF_EMU_REQUIRE(operation < Binary::kBitAnd || !IsFloat(type), "{} and {} must be integers", a, b);
  return Pointwise(
      type, {As(type, a), As(type, b)}, Value::kArithmetic,
      [=](Cell* x, const Cell* y, const Cell*, int64_t count) { ApplyInPlace(operation, type, x, 1, y, count); });
}

Value Scale(const Value& x, double factor) { return factor == 1 ? x : x * Beside(x, Real(factor)); }

Value Compare(int outcomes, const Value& a, const Value& b) {
  UF_ASSIGN_OR_RETURN(const aclDataType type, CommonType(a, b));
  return Pointwise(ACL_BOOL, {As(type, a), As(type, b)}, Value::kMovesData,
                   [=](Cell* x, Cell* y, const Cell*, int64_t count) {
                     Convert(type, type, y, count);  // A scalar is compared in the tensor's type.
                     for (int64_t i = 0; i < count; ++i) {
                       Outcome outcome = IsLess(type, x[i], y[i]) ? kLess : kEqual;
                       if (IsLess(type, y[i], x[i])) outcome = kGreater;
                       if (IsFloat(type) && std::isunordered(x[i].real, y[i].real)) outcome = kUnordered;
                       x[i].whole = (outcomes & outcome) != 0 ? 1 : 0;
                     }
                   });
}

Value Select(const Value& condition, const Value& if_true, const Value& if_false) {
  UF_RETURN_IF_ERROR(RequireType("the condition", condition, "bool u8"));
  UF_ASSIGN_OR_RETURN(const aclDataType type, CommonType(if_true, if_false));
  return Pointwise(type, {condition, As(type, if_true), As(type, if_false)}, Value::kMovesData,
                   [](Cell* cells, const Cell* yes, const Cell* no, int64_t count) {
                     for (int64_t i = 0; i < count; ++i) cells[i] = cells[i].whole != 0 ? yes[i] : no[i];
                   });
}

Value Clamp(const Value& x, const Value& low, const Value& high) {
  const Value raised = low ? Apply(Binary::kMax, x, low) : x;
  return high ? Apply(Binary::kMin, raised, high) : raised;
}

Value Abs(const Value& x) {
  return Map(
      x, [](double v) { return std::fabs(v); },
      [](int64_t v) -> int64_t { return v < 0 ? 0 - static_cast<uint64_t>(v) : v; });
}

Value Negate(const Value& x) {
  return Map(x, std::negate(), [](int64_t v) -> int64_t { return 0 - static_cast<uint64_t>(v); });
}

Value Relu(const Value& x) {
  return Map(x, [](double v) { return v < 0 ? 0 : v; }, [](int64_t v) { return std::max<int64_t>(v, 0); });
}

Value LeakyRelu(const Value& x, double slope) {
  return Map(x, [slope](double v) { return v < 0 ? v * slope : v; });
}

Value PRelu(const Value& x, const Value& slopes) {
  UF_EMU_REQUIRE(slopes.type() == x.type() && (slopes.count() == 1 || slopes.count() == x.dim(1)),
                 "the slopes are {}, but {} takes one of its type, or one per channel", slopes, x);
  const Value factors = slopes.count() == 1 ? Reshape(slopes, {}) : OnAxis(slopes, 1, x.rank());
  return Select(Compare(kLess, x, Beside(x, Real(0))), x * factors, x);
}

Value Sigmoid(const Value& x) {
  return Map(x, [](double v) { return 1 / (1 + std::exp(-v)); });
}

Value HardSigmoid(const Value& x, double alpha, double beta) {
  return Map(x, [=](double v) { return std::clamp(alpha * v + beta, 0.0, 1.0); });
}

Value HardSwish(const Value& x) { return x * HardSigmoid(x, 1.0 / 6, 0.5); }

Value Gelu(const Value& x, bool approximate) {
  if (!approximate) return Map(x, [](double v) { return 0.5 * v * std::erfc(-v / std::numbers::sqrt2); });
  const double scale = std::sqrt(2 / std::numbers::pi);
  return Map(x, [scale](double v) { return 0.5 * v * (1 + std::tanh(scale * (v + 0.044715 * v * v * v))); });
}

Value Shrink(const Value& x, double lambda, double bias) {
  return Map(x, [=](double v) { return std::fabs(v) <= lambda ? 0 : v - (v < 0 ? -bias : bias); });
}

Value Exp(const Value& x) { return Map(x, ::exp); }
Value Log(const Value& x) { return Map(x, ::log); }
Value Sqrt(const Value& x) { return Map(x, ::sqrt); }
Value Erf(const Value& x) { return Map(x, ::erf); }
Value Tanh(const Value& x) { return Map(x, ::tanh); }
Value Power(const Value& x, double exponent) {
  return Map(x, [exponent](double v) { return OnReals(Binary::kPower, v, exponent); });
}

}  // namespace upflow::emulator
