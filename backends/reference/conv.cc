// Convolutions and pools, for any number of spatial axes. Each handles one tap of its window at a time.

#include <algorithm>
#include <cmath>
#include <limits>
#include <utility>

#include "backends/reference/arithmetic.h"
#include "backends/reference/families.h"
#include "backends/reference/numerics.h"
#include "backends/reference/stop.h"
#include "graph/ops/image/window.h"

namespace upflow::reference {
namespace {

using Axes = std::vector<ops::WindowAxis>;

constexpr int64_t kPadding = -1;

int64_t PlaneSize(ExtentsView dims) { return CountOf(dims.subspan(2)); }

// Calls visit(tap, sources) for each tap in row-major order. sources[o] is the offset within one input plane of what
// output o reads there, or kPadding.
template <class Visit>
void ForEachTap(const Axes& axes, const Visit& visit) {
  Extents kernel;
  for (const ops::WindowAxis& axis : axes) kernel.push_back(axis.kernel);
  Extents position(axes.size());
  int64_t tap = 0;
  do {
    Ints sources = {0};
    for (size_t i = 0; i < axes.size(); ++i) {
      const ops::WindowAxis& axis = axes[i];
      for (const int64_t outer : std::exchange(sources, {})) {
        for (int64_t output = 0; output < axis.output; ++output) {
          const int64_t at = output * axis.stride + position[i] * axis.dilation - axis.pad_begin;
          sources.push_back(outer != kPadding && at >= 0 && at < axis.input ? outer * axis.input + at : kPadding);
        }
      }
    }
    CountWork(std::ssize(sources));
    visit(tap++, sources);
  } while (Advance(position, kernel));
}

Status StoreWithBias(const Call& call, Doubles result) {
  if (call.has_input(2)) {
    const Doubles bias = ToDoubles(call.input(2));
    const int64_t plane = PlaneSize(call.output(0).dims());
    for (size_t i = 0; i < result.size(); ++i) result[i] += bias[i / plane % bias.size()];
  }
  call.StoreOutput(0, result);
  return Ok();
}

Status Conv(const ops::Conv& parsed, Call& call) {
  const Tensor& data = call.input(0);
  UF_ASSIGN_OR_RETURN(const auto op, parsed.For(call.input(1).dims()));
  return StoreWithBias(call,
                       Convolve(op, ToDoubles(data), data.dims(), ToDoubles(call.input(1)), call.output(0).dims()));
}

Status ConvTranspose(const ops::ConvTranspose& parsed, Call& call) {
  UF_ASSIGN_OR_RETURN(const auto op, parsed.For(call.input(1).dims()));
  const Extents& dims = call.input(0).dims();
  const Doubles data = ToDoubles(call.input(0));
  const Doubles weights = ToDoubles(call.input(1));
  const int64_t inputs = dims[1] / op.group;  // Channels of one group.
  const int64_t outputs = call.input(1).dims()[1];
  const int64_t taps = CountOf(op.window.kernel);
  const int64_t in_plane = PlaneSize(dims);
  const int64_t out_plane = PlaneSize(call.output(0).dims());
  // It writes where the convolution in the other direction would read.
  Axes axes = op.Resolve(dims);
  for (ops::WindowAxis& axis : axes) std::swap(axis.input, axis.output);

  Doubles result(call.output(0).count());
  ForEachTap(axes, [&](int64_t tap, const Ints& targets) {
    for (int64_t plane = 0; plane < dims[0] * op.group * outputs; ++plane) {
      Doubles sums(in_plane);
      for (int64_t input = 0; input < inputs; ++input) {
        const int64_t source = plane / outputs * inputs + input;
        const double weight = weights[(source % dims[1] * outputs + plane % outputs) * taps + tap];
        AddScaled(weight, data.data() + source * in_plane, sums.data(), in_plane);
      }
      for (int64_t i = 0; i < in_plane; ++i) {
        if (targets[i] != kPadding) result[plane * out_plane + targets[i]] += sums[i];
      }
    }
  });
  return StoreWithBias(call, std::move(result));
}

// Calls visit(result, element) with the offsets of each result and of each element in its window.
template <class Visit>
void ForEachPooled(const Call& call, const Axes& axes, const Visit& visit) {
  const Extents& dims = call.input(0).dims();
  const int64_t in_plane = PlaneSize(dims);
  ForEachTap(axes, [&](int64_t /*tap*/, const Ints& sources) {
    int64_t result = 0;
    for (int64_t plane = 0; plane < dims[0] * dims[1]; ++plane) {
      CountWork(std::ssize(sources));
      for (const int64_t source : sources) {
        if (source != kPadding) visit(result, plane * in_plane + source);
        ++result;
      }
    }
  });
}

int64_t ColumnMajorOffset(int64_t offset, ExtentsView dims) {
  const int64_t plane_start = offset - offset % PlaneSize(dims);
  int64_t transposed = 0;
  for (size_t axis = dims.size(); axis-- > 2; offset /= dims[axis])
    transposed = transposed * dims[axis] + offset % dims[axis];
  return plane_start + transposed;
}

// The first of equal maxima wins, and NaN beats them all.
Status MaxPool(const ops::Pool& op, Call& call) {
  const Tensor& data = call.input(0);
  const Ints keys = OrderKeys(data, data.dims());
  Ints winners(call.output(call.has_output(0) ? 0 : 1).count(), kPadding);
  ForEachPooled(call, op.window.Resolve(data.dims()), [&](int64_t result, int64_t element) {
    if (winners[result] == kPadding || keys[element] > keys[winners[result]]) winners[result] = element;
  });
  const double lowest = IsFloat(data.dtype())          ? -std::numeric_limits<double>::infinity()
                        : data.dtype() == DType::kInt8 ? INT8_MIN
                                                       : 0;
  Doubles maxima;
  for (int64_t& winner : winners) {
    maxima.push_back(winner == kPadding ? lowest : data.DoubleAt(winner));
    if (op.column_major_indices && winner != kPadding) winner = ColumnMajorOffset(winner, data.dims());
  }
  call.StoreOutput(0, maxima);
  call.StoreOutput(1, winners);
  return Ok();
}

Status AveragePool(const ops::Pool& op, Call& call) {
  Axes axes = op.window.Resolve(call.input(0).dims());
  const Doubles data = ToDoubles(call.input(0));
  Doubles sums(call.output(0).count());
  ForEachPooled(call, axes, [&](int64_t result, int64_t element) { sums[result] += data[element]; });
  if (op.count_include_pad) {
    for (ops::WindowAxis& axis : axes) axis.input += std::exchange(axis.pad_begin, 0) + axis.pad_end;
  }
  Doubles counts(PlaneSize(call.output(0).dims()));
  ForEachTap(axes, [&](int64_t /*tap*/, const Ints& sources) {
    for (size_t i = 0; i < counts.size(); ++i) counts[i] += sources[i] != kPadding ? 1 : 0;
  });
  for (size_t i = 0; i < sums.size(); ++i) sums[i] /= std::max(counts[i % counts.size()], 1.0);
  call.StoreOutput(0, sums);
  return Ok();
}

Status LpPool(const ops::Pool& op, Call& call) {
  const auto p = static_cast<double>(op.p);
  const Doubles data = ToDoubles(call.input(0));
  Doubles sums(call.output(0).count());
  ForEachPooled(call, op.window.Resolve(call.input(0).dims()),
                [&](int64_t result, int64_t element) { sums[result] += std::pow(std::abs(data[element]), p); });
  for (double& sum : sums) sum = std::pow(sum, 1 / p);
  call.StoreOutput(0, sums);
  return Ok();
}

// Indices count within the result, as in PyTorch and ONNX Runtime. ONNX's reference code takes the shape that the
// window implies, which misplaces the maxima of an input that the windows did not cover.
Status MaxUnpool(Call& call) {
  const Tensor& out = call.output(0);
  const Ints indices = ToInts(call.input(1));
  FillWithZeros(out);
  for (size_t i = 0; i < indices.size(); ++i) {
    if (indices[i] < 0 || indices[i] >= out.count()) {
      return OutOfRange("indices[{}] is {}, but a result of {} accepts 0 to {}", i, indices[i],
                        FormatExtents(out.dims()), out.count() - 1);
    }
    CopyElements(call.input(0), i, out, indices[i]);
  }
  return Ok();
}

constexpr KernelDef kKernels[] = {
    {"AveragePool", Parsed<AveragePool>}, {"Conv", Parsed<Conv>},       {"ConvTranspose", Parsed<ConvTranspose>},
    {"LpPool", Parsed<LpPool>},           {"MaxPool", Parsed<MaxPool>}, {"MaxUnpool", MaxUnpool},
};

}  // namespace

Doubles Convolve(const ops::Conv& op, const Doubles& data, ExtentsView data_dims, const Doubles& weights,
                 ExtentsView result_dims) {
  const int64_t inputs = data_dims[1] / op.group;  // Channels of one group.
  const int64_t outputs = result_dims[1] / op.group;
  const int64_t taps = CountOf(op.window.kernel);
  const int64_t in_plane = PlaneSize(data_dims);
  const int64_t out_plane = PlaneSize(result_dims);
  Doubles result(CountOf(result_dims));
  Doubles shifted(inputs * out_plane);
  ForEachTap(op.window.Resolve(data_dims), [&](int64_t tap, const Ints& sources) {
    for (int64_t group = 0; group < data_dims[0] * op.group; ++group) {  // Counts on through the batch.
      double* next = shifted.data();
      for (int64_t plane = group * inputs; plane < (group + 1) * inputs; ++plane) {
        for (const int64_t source : sources) *next++ = source == kPadding ? 0 : data[plane * in_plane + source];
      }
      for (int64_t plane = group * outputs; plane < (group + 1) * outputs; ++plane) {
        const double* filter = weights.data() + plane % result_dims[1] * inputs * taps;
        for (int64_t input = 0; input < inputs; ++input) {
          AddScaled(filter[input * taps + tap], &shifted[input * out_plane], &result[plane * out_plane], out_plane);
        }
      }
    }
  });
  return result;
}

std::span<const KernelDef> ConvKernels() { return kKernels; }

}  // namespace upflow::reference
