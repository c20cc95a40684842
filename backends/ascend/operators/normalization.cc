#include <algorithm>

#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/operators/operator.h"
#include "backends/ascend/primitives/network.h"
#include "graph/ops/axes.h"
#include "graph/ops/normalization/norm.h"
#include "graph/ops/normalization/residual_norm.h"

namespace upflow::ascend {
namespace {

// CANN's calls want parameters of the data's type and of exactly the normalised extents, where ONNX lets them
// broadcast.
bool FitsTail(const Array& parameter, const Array& x, const Extents& tail) {
  return !parameter || (parameter.dtype == x.dtype && Contains(kCubeFloats, x.dtype) &&
                        WithRank(parameter, x.rank()).dims == BroadcastDims(Extents(x.rank(), 1), tail));
}

// CANN would say so only at the launch.
Status CheckRowLength(const Array& x) {
  if (x.builder->chip().series != Series::k310P || x.dims.back() * SizeOf(x.dtype) >= 32) return Ok();
  return Unsupported("the 310P's fused norms need rows of 32 bytes");
}

Result<Array> LayerNormalization(const ops::LayerNorm& norm, const Op& op) {
  const Array x = op[0];
  const size_t axis = norm.axis.In(x.rank());
  const Extents tail(x.dims.begin() + axis, x.dims.end());
  if (op.wants(1) || op.wants(2)) return Unsupported("CANN gives its statistics in the data's type, not in stash_type");
  if (!FitsTail(op[1], x, tail) || !FitsTail(op[2], x, tail)) return Unsupported("CANN takes no such parameters");
  return LayerNorm(x, Reshape(op[1], tail), op[2] ? Reshape(op[2], tail) : Array{}, norm.epsilon);
}

Result<Array> RmsNormalization(const ops::LayerNorm& norm, const Op& op) {
  Builder& builder = op.builder();
  const Array x = op[0];
  const size_t axis = norm.axis.In(x.rank());
  const Extents tail(x.dims.begin() + axis, x.dims.end());
  UF_RETURN_IF_ERROR(CheckRowLength(x));
  if (!FitsTail(op[1], x, tail)) return Unsupported("CANN takes no such scale");
  Extents statistics = x.dims;
  std::fill(statistics.begin() + axis, statistics.end(), 1);
  Array y = builder.Temporary(x.dtype, x.dims);
  builder.Call(UF_ACLNN(RmsNorm),
               {x, Reshape(op[1], tail), norm.epsilon, Out{y}, Out{builder.Temporary(DType::kFloat32, statistics)}});
  return y;
}

// CANN does not promise a wide sum, so 16-bit operands are widened unless the model's own Add would have rounded it,
// or it is a 16-bit output anyway.
Result<Array> ResidualNorm(const Op& op) {
  using enum ops::ResidualNorm::Input;
  using enum ops::ResidualNorm::Output;
  UF_ASSIGN_OR_RETURN(const auto norm, ops::Parse<ops::ResidualNorm>(op.node()));
  Builder& builder = op.builder();
  if (!Contains(kCubeFloats, op[kData].dtype)) return Unsupported("CANN has no such call for {}", op[kData].dtype);
  if (norm.centers && !op[kBias]) return Unsupported("aclnnAddLayerNorm needs a bias");
  const bool rounds_sum = norm.may_round_sum || (op.wants(kSum) && !op[kSumBias]);
  const auto input = [&](size_t index) { return !op[index] || rounds_sum ? op[index] : Widened(op[index]); };
  const Extents dims = BroadcastDims(op[kData].dims, op[kResidual].dims);
  const Array x = Expand(input(kData), dims);
  const Array residual = Expand(op[kSumBias] ? input(kResidual) + input(kSumBias) : input(kResidual), dims);
  UF_RETURN_IF_ERROR(CheckRowLength(x));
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

// Also InstanceNormalization, as aclnnInstanceNorm exists only on the 310P.
Result<Array> GroupNormalization(const ops::GroupNorm& norm, const Op& op) {
  Builder& builder = op.builder();
  const Array x = op[0];
  if (x.dtype == DType::kFloat64) return Unsupported("CANN has no such call for {}", x.dtype);
  const auto [batch, channels, area] = ops::SplitAt(x.dims, 1);
  const int64_t groups = norm.groups.value_or(channels);
  Array y = builder.Temporary(x.dtype, x.dims);
  builder.Call(UF_ACLNN(GroupNorm),
               {x, op[1], op[2], batch, channels, area, groups, norm.epsilon, Out{y},
                Out{builder.Temporary(x.dtype, {batch, groups})}, Out{builder.Temporary(x.dtype, {batch, groups})}});
  return y;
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
    {"LRN", Parsed<Lrn>},
};

}  // namespace

std::span<const Operator> NormalizationOperators() { return kOperators; }

}  // namespace upflow::ascend
