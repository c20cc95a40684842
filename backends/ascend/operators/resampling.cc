#include <algorithm>

#include "backends/ascend/cann/aclnn_cv.h"
#include "backends/ascend/operators/operator.h"
#include "backends/ascend/primitives/network.h"
#include "graph/base/checked_allocator.h"
#include "graph/ops/axes.h"
#include "graph/ops/image/resize.h"
#include "graph/ops/image/sampling.h"

namespace upflow::ascend {
namespace {

using Taps = CheckedVector<std::vector<ops::Resize::Tap>>;

// The weighted sums of `taps`, one for each position along the axis of the result.
Array Resample(const Array& x, int64_t axis, const Taps& taps) {
  size_t width = 1;
  for (const auto& some : taps) width = std::max(width, some.size());
  CheckedVector<int64_t> indices;
  CheckedVector<double> weights;
  for (const auto& some : taps) {
    for (size_t i = 0; i < width; ++i) {
      indices.push_back(some.empty() ? 0 : some[std::min(i, some.size() - 1)].index);
      weights.push_back(i < some.size() ? some[i].weight : 0);
    }
  }
  Builder& builder = *x.builder;
  Array picked = Take(x, axis, builder.Indices(indices));
  if (width == 1 && std::ranges::all_of(weights, [](double weight) { return weight == 1 || weight == 0; }))
    return picked;
  const auto [outer, extent, inner] = ops::SplitAt(x.dims, axis);
  const Extents table = {std::ssize(taps), static_cast<int64_t>(width), 1};
  const Array factors = builder.Constant(Tensor::FromDoubles(x.dtype, table, weights));
  Array terms = Reshape(picked, {outer, table[0], table[1], inner}) * factors;
  // Outputs with fewer taps than others have spare ones, which must not turn an infinity into NaN.
  if (std::ranges::count(weights, 0) > 0) terms = Where(Equal(factors, Like(x, 0)), factors, terms);
  Extents dims = x.dims;
  dims[axis] = table[0];
  return Reshape(Reduce(Reduction::kSum, terms, {2}), dims);
}

// Whether this is PyTorch's bilinear interpolation, which alone among ONNX's has a call.
bool IsPlainBilinear(const ops::Resize& resize, const std::vector<ops::ResizeAxis>& axes, const Array& x) {
  using enum ops::Resize::Coordinates;
  const auto is_whole = [](const ops::ResizeAxis& axis) { return axis.length == axis.output && axis.output > 1; };
  return resize.mode == ops::Resize::Mode::kLinear && !resize.antialias && !x.builder->compiles() &&
         (resize.coordinates == kHalfPixel || resize.coordinates == kPytorchHalfPixel ||
          resize.coordinates == kAlignCorners) &&
         x.rank() == 4 && axes[0].is_identity() && axes[1].is_identity() && is_whole(axes[2]) && is_whole(axes[3]) &&
         Contains(kCubeFloats, x.dtype);
}

Result<Array> Resize(const ops::Resize& resize, const Op& op) {
  Builder& builder = op.builder();
  Array x = op[0];
  UF_ASSIGN_OR_RETURN(const auto axes, resize.Resolve(x.dims, op.known(ops::Resize::kRoi),
                                                      op.known(ops::Resize::kScales), op.known(ops::Resize::kSizes)));
  if (IsPlainBilinear(resize, axes, x)) {
    Array y = builder.Temporary(x.dtype, op.dims());
    builder.Call(UF_ACLNN(UpsampleBilinear2d),
                 {Image(x), Extents{axes[2].output, axes[3].output},
                  resize.coordinates == ops::Resize::Coordinates::kAlignCorners, 0.0, 0.0, Out{Image(y)}});
    return y;
  }
  const bool interpolates = resize.mode != ops::Resize::Mode::kNearest;
  if (interpolates) x = IsFloat(x.dtype) ? Widened(x) : Cast(x, DType::kFloat64);
  Array is_outside;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (axes[axis].is_identity()) continue;
    Taps taps;
    Extents outside;
    for (int64_t position = 0; position < axes[axis].output; ++position) {
      outside.push_back(taps.emplace_back(resize.Taps(axes[axis], position)).empty() ? 1 : 0);
    }
    x = Resample(x, axis, taps);
    if (std::ranges::count(outside, 1) == 0) continue;
    const Array along =
        AlongAxis(builder.Constant(Tensor::FromInts(DType::kBool, {std::ssize(outside)}, outside)), axis, x.rank());
    is_outside = is_outside ? Or(is_outside, along) : along;
  }
  if (is_outside) x = Where(is_outside, Like(x, resize.extrapolation_value), x);
  if (!interpolates || IsFloat(op.dtype())) return x;
  return Clamp(Round(x), Lowest(op.dtype()), op.dtype() == DType::kUint64 ? 0x1p64 : Highest(op.dtype()));
}

Result<Array> GridSample(const ops::GridSample& sample, const Op& op) {
  const Array x = op[0];
  if (x.rank() != 4 || !IsFloat(x.dtype)) return Unsupported("aclnnGridSampler2D takes only floats of rank 4");
  // CANN numbers both as we do.
  const auto interpolation = static_cast<int64_t>(sample.mode);
  const auto border = static_cast<int64_t>(sample.padding);
  const DType common = x.dtype == op[1].dtype ? x.dtype : DType::kFloat64;
  Array y = op.builder().Temporary(common, op.dims());
  op.builder().Call(UF_ACLNN(GridSampler2D), {Cast(x, common), Cast(op[1], common), interpolation, border,
                                              int64_t{sample.align_corners}, Out{y}});
  return y;
}

Result<Array> RoiAlign(const ops::RoiAlign& align, const Op& op) {
  if (align.half_pixel || align.takes_maximum) {
    return Unsupported("aclnnRoiAlign serves only the mode avg with output_half_pixel coordinates");
  }
  const Array x = CastInto(kF16 | kF32, op[0], "aclnnRoiAlign");
  const Array images = Cast(CheckedPositions(op[2], x.dims[0]), DType::kInt32);
  Array y = op.builder().Temporary(x.dtype, op.dims());
  op.builder().Call(UF_ACLNN(RoiAlign), {Image(x), Cast(op[1], x.dtype), images, "avg", align.height, align.width,
                                         align.sampling_ratio, align.spatial_scale, Out{Image(y)}});
  return y;
}

constexpr Operator kOperators[] = {
    {.name = "Resize", .lower = Parsed<Resize>, .host_inputs = Inputs(1, 2, 3)},
    {"GridSample", Parsed<GridSample>},
    {"RoiAlign", Parsed<RoiAlign>},
};

}  // namespace

std::span<const Operator> ResamplingOperators() { return kOperators; }

}  // namespace upflow::ascend
