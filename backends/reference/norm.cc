#include "graph/ops/normalization/norm.h"

#include <algorithm>
#include <cmath>

#include "backends/reference/axis_slices.h"
#include "backends/reference/families.h"
#include "backends/reference/numerics.h"
#include "graph/ops/axes.h"

namespace upflow::reference {
namespace {

double InverseDeviation(double variance, double epsilon) { return 1 / std::sqrt(variance + epsilon); }

void Standardise(Doubles& slice, const Moments& moments, double epsilon) {
  const double factor = InverseDeviation(moments.variance, epsilon);
  for (double& x : slice) x = (x - moments.mean) * factor;
}

// Applies inputs 1 and 2, the scale and the optional bias. `view` is the shape that they broadcast to, after
// `trailing_ones` more axes have been appended to their own.
Status StoreAffine(const Call& call, Doubles values, ExtentsView view, size_t trailing_ones = 0) {
  const auto parameter = [&](size_t input) {
    Extents dims = call.input(input).dims();
    dims.resize(dims.size() + trailing_ones, 1);
    return ToDoubles(call.input(input).Reshaped(std::move(dims)), view);
  };
  const Doubles scale = parameter(1);
  const Doubles bias = call.has_input(2) ? parameter(2) : Doubles(values.size());
  for (size_t i = 0; i < values.size(); ++i) values[i] = values[i] * scale[i] + bias[i];
  call.StoreOutput(0, values);
  return Ok();
}

Status LayerNorm(const ops::LayerNorm& op, Call& call) {
  const Tensor& data = call.input(0);
  Doubles values = ToDoubles(data);
  Doubles means;
  Doubles inverse_deviations;
  AxisSlices(data.dims(), op.axis.In(data.rank()), data.rank()).RewriteEach(values, [&](Doubles& slice) {
    const Moments moments = MomentsOf(slice);
    Standardise(slice, moments, op.epsilon);
    means.push_back(moments.mean);
    inverse_deviations.push_back(InverseDeviation(moments.variance, op.epsilon));
  });
  call.StoreOutput(1, means);
  call.StoreOutput(2, inverse_deviations);
  return StoreAffine(call, std::move(values), data.dims());
}

Status RmsNorm(const ops::LayerNorm& op, Call& call) {
  const Tensor& data = call.input(0);
  Doubles values = ToDoubles(data);
  AxisSlices(data.dims(), op.axis.In(data.rank()), data.rank()).RewriteEach(values, [&](Doubles& slice) {
    const double mean_square = Dot(slice.data(), slice.data(), std::ssize(slice)) / static_cast<double>(slice.size());
    Standardise(slice, {.mean = 0, .variance = mean_square}, op.epsilon);
  });
  return StoreAffine(call, std::move(values), data.dims());
}

// The data as [batch, channels, rest].
Extents ChannelView(const Tensor& data, int64_t channels) {
  const int64_t rows = data.dims()[0] * channels;
  return {data.dims()[0], channels, rows == 0 ? 0 : data.count() / rows};
}

Status BatchNorm(const ops::BatchNorm& op, Call& call) {
  Doubles values = ToDoubles(call.input(0));
  Doubles means = ToDoubles(call.input(3));
  Doubles variances = ToDoubles(call.input(4));
  Doubles batch_means;
  Doubles batch_variances;
  Extents view = ChannelView(call.input(0), std::ssize(means));
  AxisSlices(view, Ints{0, 2}).RewriteEach(values, [&](Doubles& slice) {
    const size_t channel = batch_means.size();
    const Moments moments = op.training ? MomentsOf(slice) : Moments{means[channel], variances[channel]};
    Standardise(slice, moments, op.epsilon);
    means[channel] = std::lerp(moments.mean, means[channel], op.momentum);
    variances[channel] = std::lerp(moments.variance, variances[channel], op.momentum);
    batch_means.push_back(moments.mean);
    batch_variances.push_back(moments.variance);
  });
  call.StoreOutput(1, means);
  call.StoreOutput(2, variances);
  call.StoreOutput(3, batch_means);
  call.StoreOutput(4, batch_variances);
  if (!op.spatial) return StoreAffine(call, std::move(values), call.input(0).dims());
  return StoreAffine(call, std::move(values), view, 1);
}

Status GroupNorm(const ops::GroupNorm& op, Call& call) {
  const int64_t groups = op.groups.value_or(call.input(0).dims()[1]);
  Doubles values = ToDoubles(call.input(0));
  AxisSlices(ChannelView(call.input(0), groups), 2, 3).RewriteEach(values, [&](Doubles& slice) {
    Standardise(slice, MomentsOf(slice), op.epsilon);
  });
  return StoreAffine(call, std::move(values), ChannelView(call.input(0), call.input(1).count()), 1);
}

template <class Rewrite>
Status StoreRewritten(const Call& call, const AxisSlices& slices, const Rewrite& rewrite) {
  Doubles values = ToDoubles(call.input(0));
  slices.RewriteEach(values, rewrite);
  call.StoreOutput(0, values);
  return Ok();
}

Status MeanVarianceNorm(const ops::MeanVarianceNorm& op, Call& call) {
  UF_ASSIGN_OR_RETURN(const std::vector<size_t> axes, ops::ResolveAxes(op.axes, call.input(0).rank()));
  return StoreRewritten(call, AxisSlices(call.input(0).dims(), Ints(axes.begin(), axes.end())), [](Doubles& slice) {
    const Moments moments = MomentsOf(slice);
    for (double& x : slice) x = (x - moments.mean) / (std::sqrt(moments.variance) + ops::MeanVarianceNorm::kEpsilon);
  });
}

Status LpNormalise(const ops::LpNorm& op, Call& call) {
  const size_t axis = op.axis.In(call.input(0).rank());
  return StoreRewritten(call, AxisSlices(call.input(0).dims(), axis, axis + 1), [&](Doubles& slice) {
    const double norm = LpNorm(slice, static_cast<double>(op.p));
    for (double& x : slice) x = norm == 0 ? 0 : x / norm;
  });
}

Status Lrn(const ops::Lrn& op, Call& call) {
  return StoreRewritten(call, AxisSlices(call.input(0).dims(), 1, 2), [&](Doubles& slice) {
    const Doubles channels = slice;
    for (int64_t channel = 0; channel < std::ssize(slice); ++channel) {
      const int64_t begin = std::max<int64_t>(channel - (op.size - 1) / 2, 0);
      const int64_t end = std::min<int64_t>(channel + op.size / 2 + 1, std::ssize(slice));
      const double squares = Dot(&channels[begin], &channels[begin], end - begin);
      slice[channel] /= std::pow(op.bias + op.alpha * squares / static_cast<double>(op.size), op.beta);
    }
  });
}

constexpr KernelDef kKernels[] = {
    {"BatchNormalization", Parsed<BatchNorm>},
    {"GroupNormalization", Parsed<GroupNorm>},
    {"InstanceNormalization", Parsed<GroupNorm>},
    {"LRN", Parsed<Lrn>},
    {"LayerNormalization", Parsed<LayerNorm>},
    {"LpNormalization", Parsed<LpNormalise>},
    {"MeanVarianceNormalization", Parsed<MeanVarianceNorm>},
    {"RMSNormalization", Parsed<RmsNorm>},
};

}  // namespace

std::span<const KernelDef> NormKernels() { return kKernels; }

}  // namespace upflow::reference
