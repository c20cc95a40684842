#include "graph/ops/image/window.h"

#include <algorithm>

#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/operators/operator.h"
#include "backends/ascend/primitives/network.h"
#include "graph/base/checked_allocator.h"
#include "graph/ops/formula.h"

namespace upflow::ascend {
namespace {

using ops::WindowAxis;
using Axes = std::vector<WindowAxis>;

// Limits of the compiled operators.
constexpr int64_t kMaxStride = 63;
constexpr int64_t kMaxPadOrArea = 255;

// One field of each axis, after those of `prefix`.
Extents Each(const Axes& axes, int64_t WindowAxis::* field, Extents prefix = {}) {
  for (const WindowAxis& axis : axes) prefix.push_back(axis.*field);
  return prefix;
}

bool All(const Axes& axes, bool (*holds)(const WindowAxis&)) { return std::ranges::all_of(axes, holds); }

Extents TopBottomLeftRight(const Axes& axes) {
  return {axes[0].pad_begin, axes[0].pad_end, axes[1].pad_begin, axes[1].pad_end};
}

Axes OfPlane(Axes axes) {
  if (axes.size() == 1) axes.insert(axes.begin(), {.input = 1, .output = 1, .kernel = 1, .stride = 1, .dilation = 1});
  return axes;
}

// Pads `x` itself, so that the window need not.
Array TakeOverPadding(const Array& x, Axes& axes, Number fill) {
  if (x.is_blocked()) x.builder->Fail(Unsupported("an image in NC1HWC0 cannot be padded"));
  Array padded = Pad(x, Each(axes, &WindowAxis::pad_begin, {0, 0}), Each(axes, &WindowAxis::pad_end, {0, 0}), fill);
  for (WindowAxis& axis : axes) {
    axis.input += axis.pad_begin + axis.pad_end;
    axis.pad_begin = axis.pad_end = 0;
  }
  return padded;
}

// Lengthens the end padding to where the last window ends, which leaves ceil_mode nothing to decide.
Axes WithLastWindowPadded(Axes axes) {
  for (WindowAxis& axis : axes) {
    const int64_t reach = (axis.output - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
    axis.pad_end = std::max(axis.pad_end, reach - axis.input - axis.pad_begin);
  }
  return axes;
}

Array ResultFor(const Array& x, int64_t channels, const Axes& axes) {
  const Array y = x.builder->Temporary(x.dtype, Each(axes, &WindowAxis::output, {x.dims[0], channels}));
  return x.is_blocked() ? x.builder->InFormat(y, x.format) : y;
}

// For windows that CANN's pools cannot express: reduces a view with an axis for the taps of each spatial one.
Array ReduceWindows(Reduction reduction, const Array& x, Axes axes, Number fill) {
  axes = WithLastWindowPadded(std::move(axes));
  const Array padded = Dense(TakeOverPadding(x, axes, fill));
  const Extents strides = RowMajorStrides(padded.dims);
  Array windows = padded;
  windows.dims = Each(axes, &WindowAxis::kernel, Each(axes, &WindowAxis::output, {x.dims[0] * x.dims[1]}));
  windows.strides = {strides[1]};
  for (const auto step : {&WindowAxis::stride, &WindowAxis::dilation}) {
    for (size_t i = 0; i < axes.size(); ++i) windows.strides.push_back(strides[2 + i] * (axes[i].*step));
  }
  const Array reduced = Reduce(reduction, windows, ops::AxesBetween(1 + std::ssize(axes), windows.rank()));
  return Reshape(reduced, Each(axes, &WindowAxis::output, {x.dims[0], x.dims[1]}));
}

Array WithChannelBias(const Array& y, const Array& bias) { return bias ? y + AlongAxis(bias, 1, y.rank()) : y; }

Result<Array> Conv(const Op& op) {
  Builder& builder = op.builder();
  const Array input = op[0];
  const Array weights = op[1];
  const Array bias = op[2];
  UF_ASSIGN_OR_RETURN(const auto conv, ops::As<ops::Conv>(op.node()).For(weights.dims));
  if (input.rank() > 5) return Unsupported("CANN convolves over at most 3 axes");
  const int64_t math = CubeMath(input);
  if (input.count() == 0) return WithChannelBias(Full(builder, input.dtype, op.dims(), 0), bias);
  Array x = AsPlane(input);
  Axes axes = OfPlane(conv.window.Resolve(input.dims));
  const bool compiles = builder.compiles() && axes.size() == 2;
  // Only from CANN 9 on is aclnnConvolution documented to pad the two ends differently.
  if (!All(axes, [](const WindowAxis& axis) { return std::max(axis.pad_begin, axis.pad_end) <= kMaxPadOrArea; }) ||
      (!compiles && !All(axes, [](const WindowAxis& axis) { return axis.pad_begin == axis.pad_end; }))) {
    x = TakeOverPadding(x, axes, 0);
  }
  Array y = ResultFor(x, weights.dims[0], axes);
  if (!compiles) {
    builder.Call(UF_ACLNN(Convolution),
                 {Image(x), Image(AsPlane(weights)), bias, Each(axes, &WindowAxis::stride),
                  Each(axes, &WindowAxis::pad_begin), Each(axes, &WindowAxis::dilation), /*transposed=*/false,
                  Extents(axes.size(), 0), conv.group, Out{Image(y)}, math});
    return y;
  }
  CompiledCall call{"Conv2D",
                    {Image(x), Image(AsPlane(weights))},
                    {Image(y)},
                    {{"strides", Each(axes, &WindowAxis::stride, {1, 1})},
                     {"pads", TopBottomLeftRight(axes)},
                     {"dilations", Each(axes, &WindowAxis::dilation, {1, 1})},
                     {"groups", conv.group},
                     {"data_format", "NCHW"}}};
  if (bias) call.inputs.emplace_back(Dense(CastInto(kF16 | kF32, bias, "Conv2D")));
  builder.Call(std::move(call));
  return y;
}

Result<Array> ConvTranspose(const Op& op) {
  const Array x = op[0];
  UF_ASSIGN_OR_RETURN(const auto conv, ops::As<ops::ConvTranspose>(op.node()).For(op[1].dims));
  if (x.rank() > 5) return Unsupported("CANN convolves over at most 3 axes");
  if (x.count() == 0) return WithChannelBias(Full(op.builder(), x.dtype, op.dims(), 0), op[2]);
  // CANN crops both ends alike. What ONNX asks beyond that is done to its result.
  Axes axes = conv.Resolve(x.dims);
  Extents before = {0, 0};
  Extents after = {0, 0};
  bool grows = false;
  for (WindowAxis& axis : axes) {
    const int64_t whole = (axis.input - 1) * axis.stride + (axis.kernel - 1) * axis.dilation + 1;
    const int64_t cropped_end = whole - axis.pad_begin - axis.output;
    const int64_t both = std::clamp<int64_t>(std::min(axis.pad_begin, cropped_end), 0, kMaxPadOrArea);
    before.push_back(both - axis.pad_begin);
    after.push_back(both - cropped_end);
    grows |= before.back() > 0 || after.back() > 0;
    axis.pad_begin = both;
    axis.output = whole - 2 * both;
  }
  const bool adds_bias_later = grows && op[2];
  const auto factor = [&](const Array& operand) { return adds_bias_later ? WidenedFactor(operand) : operand; };
  const Array data = factor(x);
  const Array y = ResultFor(data, op.dims()[1], axes);
  op.builder().Call(UF_ACLNN(Convolution), {Image(data), Image(factor(op[1])), adds_bias_later ? Array{} : op[2],
                                            Each(axes, &WindowAxis::stride), Each(axes, &WindowAxis::pad_begin),
                                            Each(axes, &WindowAxis::dilation), /*transposed=*/true,
                                            Extents(axes.size(), 0), conv.group, Out{Image(y)}, CubeMath(data)});
  return WithChannelBias(Pad(y, before, after, 0), adds_bias_later ? Cast(op[2], y.dtype) : Array{});
}

bool PoolsFloat32(const Chip& chip) { return chip.series == Series::kA2 || chip.series == Series::k950; }

Result<Array> MaxPool(const Op& op) {
  if (op.wants(1)) return Unsupported("CANN's pools do not give ONNX's indices");
  const auto pool = ops::As<ops::Pool>(op.node());
  Builder& builder = op.builder();
  const Array x = AsPlane(op[0]);
  const Axes axes = WithLastWindowPadded(OfPlane(pool.window.Resolve(op[0].dims)));
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.dilation == 1 && axis.stride <= kMaxStride && axis.pad_begin + axis.pad_end < axis.kernel;
  };
  const TypeSet types = PoolsFloat32(builder.chip()) ? kF16 | kF32 : kF16;
  if (axes.size() != 2 || !All(axes, is_plain) || axes[0].kernel * axes[1].kernel > kMaxPadOrArea ||
      !Contains(types, x.dtype) || (!builder.compiles() && !builder.Has(UF_ACLNN(MaxPool)))) {
    return ReduceWindows(Reduction::kMax, x, axes, Lowest(x.dtype));
  }
  Array y = ResultFor(x, x.dims[1], axes);
  if (builder.compiles()) {
    builder.Call({"MaxPoolV3",
                  {Image(x)},
                  {Image(y)},
                  {{"ksize", Each(axes, &WindowAxis::kernel, {1, 1})},
                   {"strides", Each(axes, &WindowAxis::stride, {1, 1})},
                   {"padding_mode", "CALCULATED"},
                   {"pads", TopBottomLeftRight(axes)},
                   {"data_format", "NCHW"}}});
  } else {
    // Alone among CANN's calls, this one keeps ONNX's order of pads.
    const Extents pads = Each(axes, &WindowAxis::pad_end, Each(axes, &WindowAxis::pad_begin));
    builder.Call(UF_ACLNN(MaxPool), {Image(x), Each(axes, &WindowAxis::kernel), Each(axes, &WindowAxis::stride),
                                     /*autoPad=*/0, pads, Extents{1, 1}, /*ceilMode=*/0, Out{Image(y)}});
  }
  return y;
}

// For each output along an axis, how many taps its average counts.
CheckedVector<int64_t> TapCounts(const WindowAxis& axis, bool counts_padding) {
  const int64_t low = counts_padding ? -axis.pad_begin : 0;
  const int64_t high = axis.input + (counts_padding ? axis.pad_end : 0);
  CheckedVector<int64_t> counts(axis.output);
  for (int64_t output = 0; output < axis.output; ++output) {
    for (int64_t tap = 0; tap < axis.kernel; ++tap) {
      const int64_t position = output * axis.stride + tap * axis.dilation - axis.pad_begin;
      counts[output] += position >= low && position < high ? 1 : 0;
    }
    counts[output] = std::max<int64_t>(counts[output], 1);  // A window of nothing but padding gives 0.
  }
  return counts;
}

Result<Array> AveragePool(const Op& op) {
  const auto pool = ops::As<ops::Pool>(op.node());
  Builder& builder = op.builder();
  const Array x = AsPlane(op[0]);
  const Axes axes = OfPlane(pool.window.Resolve(op[0].dims));
  const auto is_plain = [](const WindowAxis& axis) {
    return axis.dilation == 1 && axis.pad_begin == axis.pad_end && axis.pad_begin <= axis.kernel / 2 &&
           axis.kernel <= axis.input + 2 * axis.pad_begin;
  };
  const TypeSet types = PoolsFloat32(builder.chip()) ? kCubeFloats : kF16;
  if (axes.size() == 2 && !pool.window.ceil_mode && All(axes, is_plain) && Contains(types, x.dtype) && x.count() > 0) {
    Array y = ResultFor(x, x.dims[1], axes);
    builder.Call(UF_ACLNN(AvgPool2d), {Image(x), Each(axes, &WindowAxis::kernel), Each(axes, &WindowAxis::stride),
                                       Each(axes, &WindowAxis::pad_begin), /*ceilMode=*/false, pool.count_include_pad,
                                       /*divisorOverride=*/0, cann::kCubeKeepType, Out{Image(y)}});
    return y;
  }
  const Array sum = ReduceWindows(Reduction::kSum, Widened(x), axes, 0);
  Array divisor;
  for (int64_t i = 0; i < std::ssize(axes); ++i) {
    const CheckedVector<int64_t> counts = TapCounts(axes[i], pool.count_include_pad);
    const Array along =
        AlongAxis(builder.Constant(Tensor::FromInts(sum.dtype, {axes[i].output}, counts)), 2 + i, sum.rank());
    divisor = divisor ? divisor * along : along;
  }
  return sum / divisor;
}

Result<Array> LpPool(const Op& op) {
  const auto pool = ops::As<ops::Pool>(op.node());
  const Array x = Abs(Widened(op[0]));
  const Array sum = ReduceWindows(Reduction::kSum, Pow(x, Like(x, pool.p)), pool.window.Resolve(x.dims), 0);
  return Pow(sum, Like(x, 1.0 / pool.p));
}

constexpr Operator kOperators[] = {
    {"Conv", Conv},     {"ConvTranspose", ConvTranspose}, {"MaxPool", MaxPool}, {"AveragePool", AveragePool},
    {"LpPool", LpPool},
};

}  // namespace

std::span<const Operator> WindowOperators() { return kOperators; }

}  // namespace upflow::ascend
