#include "graph/ops/elementwise/activation.h"

#include <numbers>

#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/operators/operator.h"

namespace upflow::ascend {
namespace {

using ops::Activation;

template <Array (*Formula)(const Array&, const Activation&)>
Result<Array> WithCoefficients(const Op& op) {
  return Formula(op[0], ops::As<Activation>(op.node()));
}

Array Relu(const Array& x) {
  return Apply({UF_ACLNN(Relu), kCubeFloats | kI8 | kI32 | kI64, "Relu", kCommonNumbers}, {x});
}

Array LeakyRelu(const Array& x, const Activation& with) {
  return Apply({UF_ACLNN(LeakyRelu), kCubeFloats, "LeakyRelu", kFloats}, {x}, {Number{with.alpha}},
               {{"negative_slope", with.alpha}});
}

// aclnnPrelu would apply the slope along axis 1, but ONNX broadcasts it from the last.
Result<Array> PRelu(const Op& op) { return Where(Less(op[0], Like(op[0], 0)), op[0] * op[1], op[0]); }

// scale * (x > 0 ? x : alpha * (exp(input_scale * x) - 1))
Array ScaledElu(const Array& x, double alpha, double scale, double input_scale) {
  if (x.dtype == DType::kFloat64) return Where(Less(Like(x, 0), x), x, (Exp(x * input_scale) + -1.0) * alpha) * scale;
  return Apply({UF_ACLNN(Elu), kCubeFloats}, {x}, {Number{alpha}, Number{scale}, Number{input_scale}});
}

Array Elu(const Array& x, const Activation& with) { return ScaledElu(x, with.alpha, 1, 1); }
Array Selu(const Array& x, const Activation& with) { return ScaledElu(x, with.alpha, with.beta, 1); }
Array Celu(const Array& x, const Activation& with) { return ScaledElu(x, with.alpha, 1, 1.0 / with.alpha); }

// CANN's own has a fixed slope, which is not ONNX's default.
Array HardSigmoid(const Array& x, const Activation& with) {
  return Clamp(Widened(x) * with.alpha + with.beta, 0.0, 1.0);
}

Array HardSwish(const Array& x) {
  if (x.dtype == DType::kFloat64) return x * Clamp(x * (1.0 / 6) + 0.5, 0.0, 1.0);
  return Apply({UF_ACLNN(Hardswish), kCubeFloats, "HardSwish", kCubeFloats}, {x});
}

Array Softplus(const Array& x) {
  if (x.dtype == DType::kFloat64) return Maximum(x, Like(x, 0)) + Log(Exp(-Abs(x)) + 1.0);
  constexpr double kLinearAbove = 20;  // There, log(1 + exp(x)) rounds to x.
  return Apply({UF_ACLNN(Softplus), kCubeFloats}, {x}, {Number{1.0}, Number{kLinearAbove}});
}

Array Mish(const Array& x) {
  return x.dtype == DType::kFloat64 ? x * Tanh(Softplus(x)) : Apply({UF_ACLNN(Mish), kCubeFloats}, {x});
}

Array Softsign(const Array& x) {
  const Array wide = Widened(x);
  return wide / (Abs(wide) + 1.0);
}

Array Swish(const Array& x, const Activation& with) {
  const Array wide = Widened(x);
  return wide * Sigmoid(wide * with.alpha);
}

// Unlike aclnnThreshold, this turns NaN into 0.
Array ThresholdedRelu(const Array& x, const Activation& with) {
  const Array wide = Widened(x);
  return Where(Less(Like(wide, with.alpha), wide), x, Like(x, 0));
}

Array Shrink(const Array& x, const Activation& with) {
  const Array real = IsFloat(x.dtype) ? Widened(x) : Cast(x, DType::kFloat64);
  const Array upper = Where(Less(Like(real, with.alpha), real), real + -with.beta, Like(real, 0));
  return Where(Less(real, Like(real, -with.alpha)), real + with.beta, upper);
}

Array Gelu(const Array& x, const Activation& with) {
  // The compiled GeluV2 is not in every release, and the compiled Gelu is the approximation whatever its header says.
  if (x.dtype != DType::kFloat64 && (with.tanh_approximation || !x.builder->compiles())) {
    return Apply({UF_ACLNN(GeluV2), kCubeFloats, "Gelu", kCubeFloats}, {x}, {with.tanh_approximation});
  }
  const Array z = Widened(x);
  const double slope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  const Array sigmoid =
      with.tanh_approximation ? Tanh((z + z * z * z * 0.044715) * slope) : Erf(z * (1 / std::numbers::sqrt2));
  return z * 0.5 * (sigmoid + 1.0);
}

constexpr Operator kOperators[] = {
    {"Relu", Unary<Relu>},
    {"LeakyRelu", WithCoefficients<LeakyRelu>},
    {"PRelu", PRelu},
    {"Elu", WithCoefficients<Elu>},
    {"Selu", WithCoefficients<Selu>},
    {"Celu", WithCoefficients<Celu>},
    {"Sigmoid", Unary<Sigmoid>},
    {"HardSigmoid", WithCoefficients<HardSigmoid>},
    {"HardSwish", Unary<HardSwish>},
    {"Softplus", Unary<Softplus>},
    {"Softsign", Unary<Softsign>},
    {"Mish", Unary<Mish>},
    {"Swish", WithCoefficients<Swish>},
    {"ThresholdedRelu", WithCoefficients<ThresholdedRelu>},
    {"Shrink", WithCoefficients<Shrink>},
    {"Gelu", WithCoefficients<Gelu>},
};

}  // namespace

std::span<const Operator> ActivationOperators() { return kOperators; }

}  // namespace upflow::ascend
