#include "graph/ops/elementwise/activation.h"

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

// scale * (x > 0 ? x : alpha * (exp(input_scale * x) - 1))
Array ScaledElu(const Array& x, double alpha, double scale, double input_scale) {
  return Apply({UF_ACLNN(Elu), kCubeFloats}, {x}, {Number{alpha}, Number{scale}, Number{input_scale}});
}

Array Elu(const Array& x, const Activation& with) { return ScaledElu(x, with.alpha, 1, 1); }
Array Selu(const Array& x, const Activation& with) { return ScaledElu(x, with.alpha, with.beta, 1); }
Array Celu(const Array& x, const Activation& with) { return ScaledElu(x, with.alpha, 1, 1.0 / with.alpha); }

Array HardSwish(const Array& x) { return Apply({UF_ACLNN(Hardswish), kCubeFloats, "HardSwish", kCubeFloats}, {x}); }

Array Softplus(const Array& x) {
  constexpr double kLinearAbove = 20;  // There, log(1 + exp(x)) rounds to x.
  return Apply({UF_ACLNN(Softplus), kCubeFloats}, {x}, {Number{1.0}, Number{kLinearAbove}});
}

Array Mish(const Array& x) { return Apply({UF_ACLNN(Mish), kCubeFloats}, {x}); }

Result<Array> Gelu(const Activation& gelu, const Op& op) {
  // The compiled GeluV2 is not in every release, and the compiled Gelu is the approximation whatever its header says.
  if (op.builder().compiles() && !gelu.tanh_approximation) return Unsupported("the compiled Gelu only approximates");
  return Apply({UF_ACLNN(GeluV2), kCubeFloats, "Gelu", kCubeFloats}, {op[0]}, {gelu.tanh_approximation});
}

// CANN's calls for HardSigmoid, PRelu and ThresholdedRelu differ from ONNX's in slope, axis and NaN.
constexpr Operator kOperators[] = {
    {"Relu", Unary<Relu>},
    {"LeakyRelu", WithCoefficients<LeakyRelu>},
    {"Elu", WithCoefficients<Elu>},
    {"Selu", WithCoefficients<Selu>},
    {"Celu", WithCoefficients<Celu>},
    {"Sigmoid", Unary<Sigmoid>},
    {"HardSwish", Unary<HardSwish>},
    {"Softplus", Unary<Softplus>},
    {"Mish", Unary<Mish>},
    {"Gelu", Parsed<Gelu>},
};

}  // namespace

std::span<const Operator> ActivationOperators() { return kOperators; }

}  // namespace upflow::ascend
