#include <algorithm>
#include <cmath>

#include "backends/reference/arithmetic.h"
#include "backends/reference/families.h"
#include "backends/reference/numerics.h"
#include "graph/ops/elementwise/activation.h"
#include "graph/ops/elementwise/elementwise.h"

namespace upflow::reference {
namespace {

using ops::Activation;

template <class T, class Function>
Status StoreEach(const Call& call, Scratch<T> values, const Function& function) {
  for (T& value : values) value = function(value);
  call.StoreOutput(0, values);
  return Ok();
}

Status Map(const Call& call, double (*function)(double)) { return StoreEach(call, ToDoubles(call.input(0)), function); }

Status MapInts(const Call& call, int64_t (*function)(DType, int64_t)) {
  const DType dtype = call.input(0).dtype();
  return StoreEach(call, ToInts(call.input(0)), [&](int64_t x) { return function(dtype, x); });
}

template <double (*kFunction)(double)>
Status Real(Call& call) {
  return Map(call, kFunction);
}

template <double (*kOnFloats)(double), int64_t (*kOnInts)(DType, int64_t)>
Status Exact(Call& call) {
  return IsFloat(call.input(0).dtype()) ? Map(call, kOnFloats) : MapInts(call, kOnInts);
}

template <double (*kFunction)(double, const Activation&)>
Status Activate(const Activation& op, Call& call) {
  return StoreEach(call, ToDoubles(call.input(0)), [&](double x) { return kFunction(x, op); });
}

double Negative(double x) { return -x; }
int64_t Negative(DType /*dtype*/, int64_t x) { return kSubtract.on_ints(0, x); }
double Relu(double x) { return x < 0 ? 0 : x; }
int64_t Relu(DType /*dtype*/, int64_t x) { return std::max<int64_t>(x, 0); }
int64_t Complement(DType /*dtype*/, int64_t x) { return ~x; }

double Sign(double x) { return x > 0 ? 1 : x < 0 ? -1 : x; }
double Reciprocal(double x) { return 1 / x; }
double IsZero(double x) { return x == 0 ? 1 : 0; }
double IsNan(double x) { return std::isnan(x) ? 1 : 0; }
double Softplus(double x) { return Relu(x) + std::log1p(std::exp(-std::abs(x))); }
double Softsign(double x) { return x / (1 + std::abs(x)); }
double Mish(double x) { return x * std::tanh(Softplus(x)); }
double HardSwish(double x) { return x * std::clamp(x / 6 + 0.5, 0.0, 1.0); }

double Celu(double x, const Activation& op) { return x > 0 ? x : op.alpha * std::expm1(x / op.alpha); }
double Elu(double x, const Activation& op) { return x < 0 ? op.alpha * std::expm1(x) : x; }
double Selu(double x, const Activation& op) { return op.beta * Elu(x, op); }
double EitherGelu(double x, const Activation& op) { return op.tanh_approximation ? GeluByTanh(x) : Gelu(x); }
double HardSigmoid(double x, const Activation& op) { return std::clamp(op.alpha * x + op.beta, 0.0, 1.0); }
double LeakyRelu(double x, const Activation& op) { return x < 0 ? op.alpha * x : x; }
double Shrink(double x, const Activation& op) { return x < -op.alpha ? x + op.beta : x > op.alpha ? x - op.beta : 0; }
double Swish(double x, const Activation& op) { return x * Sigmoid(op.alpha * x); }
double ThresholdedRelu(double x, const Activation& op) { return x > op.alpha ? x : 0; }

Status BitwiseNot(Call& call) { return MapInts(call, Complement); }

Status IsInf(const ops::IsInf& op, Call& call) {
  return StoreEach(call, ToDoubles(call.input(0)),
                   [&](double x) { return std::isinf(x) && (x < 0 ? op.negative : op.positive) ? 1 : 0; });
}

constexpr KernelDef kKernels[] = {
    {"Abs", Exact<std::fabs, Magnitude>},
    {"Acos", Real<std::acos>},
    {"Acosh", Real<std::acosh>},
    {"Asin", Real<std::asin>},
    {"Asinh", Real<std::asinh>},
    {"Atan", Real<std::atan>},
    {"Atanh", Real<std::atanh>},
    {"BitwiseNot", BitwiseNot},
    {"Ceil", Real<std::ceil>},
    {"Celu", Parsed<Activate<Celu>>},
    {"Cos", Real<std::cos>},
    {"Cosh", Real<std::cosh>},
    {"Elu", Parsed<Activate<Elu>>},
    {"Erf", Real<std::erf>},
    {"Exp", Real<std::exp>},
    {"Floor", Real<std::floor>},
    {"Gelu", Parsed<Activate<EitherGelu>>},
    {"HardSigmoid", Parsed<Activate<HardSigmoid>>},
    {"HardSwish", Real<HardSwish>},
    {"IsInf", Parsed<IsInf>},
    {"IsNaN", Real<IsNan>},
    {"LeakyRelu", Parsed<Activate<LeakyRelu>>},
    {"Log", Real<std::log>},
    {"Mish", Real<Mish>},
    {"Neg", Exact<Negative, Negative>},
    {"Not", Real<IsZero>},
    {"Reciprocal", Real<Reciprocal>},
    {"Relu", Exact<Relu, Relu>},
    {"Round", Real<std::nearbyint>},
    {"Selu", Parsed<Activate<Selu>>},
    {"Shrink", Parsed<Activate<Shrink>>},
    {"Sigmoid", Real<Sigmoid>},
    {"Sign", Real<Sign>},
    {"Sin", Real<std::sin>},
    {"Sinh", Real<std::sinh>},
    {"Softplus", Real<Softplus>},
    {"Softsign", Real<Softsign>},
    {"Sqrt", Real<std::sqrt>},
    {"Swish", Parsed<Activate<Swish>>},
    {"Tan", Real<std::tan>},
    {"Tanh", Real<std::tanh>},
    {"ThresholdedRelu", Parsed<Activate<ThresholdedRelu>>},
};

}  // namespace

std::span<const KernelDef> UnaryKernels() { return kKernels; }

}  // namespace upflow::reference
