#include <algorithm>

#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/operators/operator.h"
#include "backends/ascend/primitives/network.h"
#include "graph/ops/axes.h"
#include "graph/ops/normalization/norm.h"
#include "graph/ops/normalization/residual_norm.h"

namespace upflow::ascend {
namespace {

Array Mean(const Array& x, const Extents& axes) { return Reduce(Reduction::kMean, x, axes); }

struct Moments {
  Array mean;
  Array centered;
  Array variance;
};

Moments MomentsOf(const Array& x, const Extents& axes) {
  const Array wide = Widened(x);
  const Array mean = Mean(wide, axes);
  const Array centered = wide - mean;
  return {.mean = mean, .centered = centered, .variance = Mean(centered * centered, axes)};
}

Array Affine(const Array& x, const Array& scale, const Array& bias) {
  const Array scaled = x * Cast(scale, x.dtype);
  return bias ? scaled + Cast(bias, x.dtype) : scaled;
}

// CANN's calls want parameters of the data's type and of exactly the normalised extents, where ONNX lets them
// broadcast.
bool FitsTail(const Array& parameter, const Array& x, const Extents& tail) {
  return !parameter || (parameter.dtype == x.dtype && Contains(kCubeFloats, x.dtype) &&
                        WithRank(parameter, x.rank()).dims == BroadcastDims(Extents(x.rank(), 1), tail));
}

Result<Array> LayerNormalization(const ops::LayerNorm& norm, const Op& op) {
  const Array x = op[0];
  const size_t axis = norm.axis.In(x.rank());
  const Extents tail(x.dims.begin() + axis, x.dims.end());
  // CANN gives its statistics in the data's type, not in stash_type.
  if (!op.wants(1) && !op.wants(2) && FitsTail(op[1], x, tail) && FitsTail(op[2], x, tail)) {
    return LayerNorm(x, Reshape(op[1], tail), op[2] ? Reshape(op[2], tail) : Array{}, norm.epsilon);
  }
  const auto [mean, centered, variance] = MomentsOf(x, AxesBetween(axis, x.rank()));
  const Array inverse_deviation = Like(variance, 1) / Sqrt(variance + norm.epsilon);
  op.Set(1, mean);
  op.Set(2, inverse_deviation);
  return Affine(centered * inverse_deviation, op[1], op[2]);
}

Array ComposedRmsNorm(const Array& x, const Array& scale, int64_t first_axis, float epsilon) {
  const Array wide = Widened(x);
  return Affine(wide / Sqrt(Mean(wide * wide, AxesBetween(first_axis, x.rank())) + epsilon), scale, {});
}

Result<Array> RmsNormalization(const ops::LayerNorm& norm, const Op& op) {
  Builder& builder = op.builder();
  const Array x = op[0];
  const size_t axis = norm.axis.In(x.rank());
  const Extents tail(x.dims.begin() + axis, x.dims.end());
  const bool fills_a_block = x.dims.back() * SizeOf(x.dtype) >= 32;  // Which the 310P demands.
  if (builder.compiles() || !fills_a_block || !FitsTail(op[1], x, tail)) {
    return ComposedRmsNorm(x, op[1], axis, norm.epsilon);
  }
  Extents statistics = x.dims;
  std::fill(statistics.begin() + axis, statistics.end(), 1);
  Array y = builder.Temporary(x.dtype, x.dims);
  builder.Call(UF_ACLNN(RmsNorm),
               {x, Reshape(op[1], tail), norm.epsilon, Out{y}, Out{builder.Temporary(DType::kFloat32, statistics)}});
  return y;
}

// CANN does not promise a wide sum, so 16-bit operands are widened unless the model's own Add would have rounded it.
Result<Array> ResidualNorm(const Op& op) {
  using enum ops::ResidualNorm::Input;
  using enum ops::ResidualNorm::Output;
  UF_ASSIGN_OR_RETURN(const auto norm, ops::Parse<ops::ResidualNorm>(op.node()));
  Builder& builder = op.builder();
  if (!Contains(kCubeFloats, op[kData].dtype)) return Unsupported("CANN has no such call for {}", op[kData].dtype);
  const auto input = [&](size_t index) { return !op[index] || norm.may_round_sum ? op[index] : Widened(op[index]); };
  const Extents dims = BroadcastDims(op[kData].dims, op[kResidual].dims);
  const Array x = Expand(input(kData), dims);
  const Array residual = Expand(op[kSumBias] ? input(kResidual) + input(kSumBias) : input(kResidual), dims);
  if (builder.compiles() || (norm.centers && !op[kBias])) {
    const Array sum = x + residual;
    op.Set(kSum, sum);
    return norm.centers ? LayerNorm(sum, input(kScale), input(kBias), norm.epsilon)
                        : ComposedRmsNorm(sum, input(kScale), sum.rank() - 1, norm.epsilon);
  }
  const double epsilon = norm.epsilon;
  Extents statistics = dims;
  statistics.back() = 1;
  Array y = builder.Temporary(x.dtype, dims);
  const Array sum = builder.Temporary(x.dtype, dims);
  const Array deviation = builder.Temporary(DType::kFloat32, statistics);
  if (norm.centers) {
    builder.Call(UF_ACLNN(AddLayerNorm),
                 {x, residual, input(kScale), input(kBias), Array{}, epsilon, /*additionalOutput=*/true, Out{y},
                  Out{builder.Temporary(DType::kFloat32, statistics)}, Out{deviation}, Out{sum}});
  } else {
    builder.Call(UF_ACLNN(AddRmsNorm), {x, residual, input(kScale), epsilon, Out{y}, Out{deviation}, Out{sum}});
  }
  op.Set(kSum, sum);
  return y;
}

// Scale and bias have one element for each channel.
Array GroupNorm(const Array& x, int64_t groups, const Array& scale, const Array& bias, float epsilon) {
  Builder& builder = *x.builder;
  const auto [batch, channels, area] = ops::SplitAt(x.dims, 1);
  if (builder.compiles() || x.dtype == DType::kFloat64) {
    const Moments moments = MomentsOf(Reshape(x, {batch, groups, channels / groups * area}), {2});
    const Array normal = Reshape(moments.centered / Sqrt(moments.variance + epsilon), {batch, channels, area});
    return Affine(normal, AlongAxis(scale, 1, 3), AlongAxis(bias, 1, 3));
  }
  Array y = builder.Temporary(x.dtype, x.dims);
  builder.Call(UF_ACLNN(GroupNorm),
               {x, scale, bias, batch, channels, area, groups, epsilon, Out{y},
                Out{builder.Temporary(x.dtype, {batch, groups})}, Out{builder.Temporary(x.dtype, {batch, groups})}});
  return y;
}

// Also InstanceNormalization, as aclnnInstanceNorm exists only on the 310P.
Result<Array> GroupNormalization(const ops::GroupNorm& norm, const Op& op) {
  return GroupNorm(op[0], norm.groups.value_or(op[0].dims[1]), op[1], op[2], norm.epsilon);
}

// Most are folded into a convolution. For the rest, this form takes every rank and every mix of types.
Result<Array> BatchNormalization(const ops::BatchNorm& norm, const Op& op) {
  const int64_t batch = op[0].dims[0];
  const int64_t channels = op[1].count();
  const Array x = Widened(Reshape(op[0], {batch, channels, op[0].count() / std::max<int64_t>(batch * channels, 1)}));
  const auto parameter = [&](size_t input) { return AlongAxis(Cast(op[input], x.dtype), 1, 3); };
  if (!norm.training) {
    return Affine(x - parameter(3), parameter(1) / Sqrt(parameter(4) + norm.epsilon), parameter(2));
  }
  if (op.wants(3) || op.wants(4)) return Unsupported("the saved statistics of opsets before 14 are not mapped");
  const auto [mean, centered, variance] = MomentsOf(x, {0, 2});
  op.Set(1, parameter(3) * norm.momentum + mean * (1.0 - norm.momentum));
  op.Set(2, parameter(4) * norm.momentum + variance * (1.0 - norm.momentum));
  return Affine(centered, parameter(1) / Sqrt(variance + norm.epsilon), parameter(2));
}

Result<Array> MeanVarianceNormalization(const ops::MeanVarianceNorm& norm, const Op& op) {
  UF_ASSIGN_OR_RETURN(const auto axes, ops::ResolveAxes(norm.axes, op[0].rank()));
  const Moments moments = MomentsOf(op[0], Extents(axes.begin(), axes.end()));
  return moments.centered / (Sqrt(moments.variance) + ops::MeanVarianceNorm::kEpsilon);
}

// CANN's operator cannot express an even size.
Result<Array> Lrn(const ops::Lrn& lrn, const Op& op) {
  const auto [batch, channels, area] = ops::SplitAt(op[0].dims, 1);
  const Array x = Widened(Reshape(op[0], {batch, channels, area}));
  const int64_t below = std::min((lrn.size - 1) / 2, channels);
  const int64_t above = std::min(lrn.size / 2, channels);
  Array windows = Contiguous(Pad(x * x, {0, below, 0}, {0, above, 0}, 0));
  windows.strides = RowMajorStrides(windows.dims);
  windows.strides.push_back(area);
  windows.dims = {batch, channels, area, below + 1 + above};
  const Array sum = Reshape(Reduce(Reduction::kSum, windows, {3}), x.dims);
  return x / Pow(sum * (static_cast<double>(lrn.alpha) / lrn.size) + lrn.bias, Like(x, lrn.beta));
}

constexpr Operator kOperators[] = {
    {"LayerNormalization", Parsed<LayerNormalization>},
    {"RMSNormalization", Parsed<RmsNormalization>},
    {.name = ops::ResidualNorm::kName, .lower = ResidualNorm, .domain = kUpflowDomain},
    {"GroupNormalization", Parsed<GroupNormalization>},
    {"InstanceNormalization", Parsed<GroupNormalization>},
    {"BatchNormalization", Parsed<BatchNormalization>},
    {"MeanVarianceNormalization", Parsed<MeanVarianceNormalization>},
    {"LRN", Parsed<Lrn>},
};

}  // namespace

std::span<const Operator> NormalizationOperators() { return kOperators; }

}  // namespace upflow::ascend
