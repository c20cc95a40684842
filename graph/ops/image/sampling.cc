#include "graph/ops/image/sampling.h"

#include <cmath>
#include <vector>

#include "graph/ops/counting.h"
#include "graph/ops/formula.h"

namespace upflow::ops {
namespace {

constexpr int64_t kMostSamplesPerAxis = 4096;

// An image with no pixels has no border to sample.
Status RequirePixels(const Type& image) {
  if (ProductOf(std::span(*image.shape).subspan(2)) != 0) return Ok();
  return InvalidModel("input 0 is {}, but must have at least one pixel", image);
}

// The elements that interpolation reads around one point of input 0.
double Neighbours(const Work& work, double per_axis) { return std::pow(per_axis, work.inputs[0].size() - 2); }

// A region may cover the image.
double FlopsOfRegions(const Work& work) {
  return work.results() + Work::Count(work.output.first(2)) * Work::Count(work.inputs[0].last(2));
}

Result<Types> PooledRegions(const InferContext& context, int64_t numbers_per_region, int64_t height, int64_t width) {
  if (height < 1 || width < 1) return InvalidModel("it pools to {} by {}, but both must be positive", height, width);
  UF_RETURN_IF_ERROR(RequireSameDType(context, {0, 1}, kFloats));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 4));
  UF_RETURN_IF_ERROR(RequireRank(context, 1, 2));
  const Type& image = context.input(0);
  if (!AllRanked(context)) return Single(image.dtype, Shape{context.new_symbol(), context.new_symbol(), height, width});
  const Dim& regions = context.input(1)[0];
  UF_RETURN_IF_ERROR(RequirePixels(image));
  UF_RETURN_IF_ERROR(RequireShape(context, 1, {regions, numbers_per_region}));
  UF_RETURN_IF_ERROR(RequireShape(context, 2, {regions}));
  return Single(image.dtype, Shape{regions, image[1], height, width});
}

}  // namespace

Result<GridSample> GridSample::Parse(AttributeReader& read) {
  // Opset 20 renamed the modes.
  constexpr Mode kModes[] = {Mode::kLinear, Mode::kNearest, Mode::kCubic, Mode::kLinear, Mode::kCubic};
  return GridSample{.mode = kModes[read.Choice<size_t>("mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"})],
                    .padding = read.Choice<Padding>("padding_mode", {"zeros", "border", "reflection"}),
                    .align_corners = read.Flag("align_corners")};
}

double GridSample::Flops(const Work& work) const {
  return work.results() * Neighbours(work, mode == Mode::kCubic ? 4 : 2);
}

Result<Types> GridSample::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kNumbers | kBools));
  UF_RETURN_IF_ERROR(RequireDType(context, 1, kFloats));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 3, kAnyRank));
  const Type& image = context.input(0);
  if (!AllRanked(context)) return Single(image.dtype);
  UF_RETURN_IF_ERROR(RequirePixels(image));
  UF_RETURN_IF_ERROR(RequireRank(context, 1, image.rank()));
  Shape shape = *context.input(1).shape;
  shape.front() = image[0];
  shape.back() = static_cast<int64_t>(image.rank()) - 2;
  UF_RETURN_IF_ERROR(RequireShape(context, 1, shape));
  shape.pop_back();
  shape.insert(shape.begin() + 1, image[1]);
  return Single(image.dtype, std::move(shape));
}

Result<AffineGrid> AffineGrid::Parse(AttributeReader& read) { return AffineGrid{read.Flag("align_corners")}; }

Result<Types> AffineGrid::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kFloats));
  UF_RETURN_IF_ERROR(RequireIndexList(context, 1));
  const DType dtype = context.input(0).dtype;
  const std::optional<int64_t> rank = StaticCount(context, 1);
  if (!rank) return Single(dtype);
  if (*rank != 4 && *rank != 5) return InvalidModel("size has {} entries, but must have 4 or 5", *rank);
  Shape shape = context.Contents(1).value_or(UnknownShape(context, *rank));
  UF_RETURN_IF_ERROR(RequireShape(context, 0, {shape[0], *rank - 2, *rank - 1}));
  shape.erase(shape.begin() + 1);
  shape.emplace_back(*rank - 2);
  return Single(dtype, std::move(shape));
}

Result<RoiAlign> RoiAlign::Parse(AttributeReader& read) {
  const RoiAlign op{
      .height = read.Int("output_height", 1),
      .width = read.Int("output_width", 1),
      .sampling_ratio = read.Int("sampling_ratio", 0),
      .spatial_scale = read.Float("spatial_scale", 1.0F),
      .takes_maximum = read.Choice<bool>("mode", {"avg", "max"}),
      .half_pixel = !read.Choice<bool>("coordinate_transformation_mode", {"half_pixel", "output_half_pixel"})};
  if (op.sampling_ratio >= 0 && op.sampling_ratio <= kMostSamplesPerAxis) return op;
  return InvalidModel("sampling_ratio is {}, but must be 0 to {}", op.sampling_ratio, kMostSamplesPerAxis);
}

double RoiAlign::Flops(const Work& work) const {
  return 4 * work.results() * sampling_ratio * sampling_ratio + FlopsOfRegions(work);
}

Result<Types> RoiAlign::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireDType(context, 2, kIndices));
  return PooledRegions(context, 4, height, width);
}

Result<MaxRoiPool> MaxRoiPool::Parse(AttributeReader& read) {
  return MaxRoiPool{read.Ints("pooled_shape"), read.Float("spatial_scale", 1.0F)};
}

double MaxRoiPool::Flops(const Work& work) const { return FlopsOfRegions(work); }

Result<Types> MaxRoiPool::Infer(const InferContext& context) const {
  if (pooled_shape.size() != 2)
    return InvalidModel("pooled_shape is {}, but must be a height and a width", FormatExtents(pooled_shape));
  return PooledRegions(context, 5, pooled_shape[0], pooled_shape[1]);
}

Result<DeformConv> DeformConv::Parse(AttributeReader& read) {
  const int64_t groups = read.Int("offset_group", 1);
  UF_ASSIGN_OR_RETURN(Conv plain, Conv::Parse(read));
  return DeformConv{std::move(plain), groups};
}

double DeformConv::Flops(const Work& work) const { return conv.Flops(work) * Neighbours(work, 2); }

Result<Types> DeformConv::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kFloats));
  UF_ASSIGN_OR_RETURN(const std::optional<Shape> result, conv.ResultShape(context, 0, 1));
  const Type& image = context.input(0);
  if (!result) return Single(image.dtype);
  if (offset_groups < 1 || (image[1].is_static() && image[1].value() % offset_groups != 0)) {
    return InvalidModel("offset_group is {}, but must divide the {} channels", offset_groups, image[1]);
  }
  Shape per_tap = *result;
  per_tap[1] = ProductOf(std::span(*context.input(1).shape).subspan(2)) * offset_groups;
  UF_RETURN_IF_ERROR(RequireShape(context, 4, per_tap));
  per_tap[1] = per_tap[1] * (static_cast<int64_t>(image.rank()) - 2);
  UF_RETURN_IF_ERROR(RequireShape(context, 2, per_tap));
  UF_RETURN_IF_ERROR(RequireShape(context, 3, {(*result)[1]}));
  return Single(image.dtype, result);
}

// GridSample reads what each tap sees, and a pointwise convolution then takes the taps as channels.
void DeformConv::Decompose(Builder& b) const {
  const Expr x = Widened(b, b.Input(0));
  const int64_t rank = b.RankOf(x) - 2;
  Extents dims;
  for (int64_t axis = 0; axis < rank + 2; ++axis) dims.push_back(b.FixedExtent(b.Input(1), axis));
  const Result<Conv> complete = conv.For(dims);
  if (!complete.ok() || conv.window.auto_pad != AutoPad::kExplicit)
    return b.Fail(Unsupported("its window is not explicit"));
  const Window& window = complete->window;
  const int64_t taps = CountOf(window.kernel);
  const int64_t depth = dims[1] * conv.group / offset_groups;
  const Expr batch = b.Extent(x, 0);
  const Expr images = Times(b, batch, static_cast<double>(offset_groups));
  const Expr outputs = b.Op("Shape", {b.Input(2)}, {{"start", 2}});
  const auto shaped = [&](Expr value, const std::vector<Expr>& extents) {
    return ReshapedTo(b, value, b.List(extents));
  };

  // Each coordinate is [images, taps, outputs...], from -1 to 1 over the image. The grid has the last axis first.
  const Expr offsets = shaped(Widened(b, b.Input(2)), {images, b.Ints({taps, rank}), outputs});
  std::vector<Expr> coordinates;
  for (int64_t axis = rank - 1, taps_after = 1; axis >= 0; taps_after *= window.kernel[axis--]) {
    const Expr tap = b.Op("Mod", {b.Op("Div", {UpTo(b, b.Int(taps)), b.Int(taps_after)}), b.Int(window.kernel[axis])});
    const Expr within =
        b.Op("Sub", {b.Op("Mul", {tap, b.Int(window.dilations[axis])}), b.Int(window.pads_begin[axis])});
    const Expr start = b.Op("Mul", {b.Positions(b.Input(2), axis + 2), b.Int(window.strides[axis])});
    const Expr pixel = b.Op("Add", {AlongAxis(b, within, 1, rank + 2), AlongAxis(b, start, axis + 2, rank + 2)});
    const Expr extent = b.Cast(b.Extent(x, axis + 2), b.dtype(x));
    const Expr centred = b.Op("Sub", {Plus(b, b.Cast(pixel, b.dtype(x)), 0.5), Times(b, extent, 0.5)});
    const Expr scaled = b.Op("Div", {b.Op("Add", {centred, b.Pick(offsets, 2, axis)}), Times(b, extent, 0.5)});
    coordinates.push_back(b.Op("Unsqueeze", {scaled, b.Ints({-1})}));
  }
  const Expr rows = b.List(
      {Times(b, b.Extent(b.Input(2), 2), static_cast<double>(taps)), b.Op("Shape", {b.Input(2)}, {{"start", 3}})});
  const Expr grid = shaped(b.Op("Concat", coordinates, {{"axis", -1}}), {images, rows, b.Ints({rank})});
  Expr seen = b.Op("GridSample", {shaped(x, {images, b.Ints({depth}), b.Op("Shape", {x}, {{"start", 2}})}), grid});
  if (b.has_input(4)) seen = b.Op("Mul", {seen, shaped(Widened(b, b.Input(4)), {images, b.Ints({1}), rows})});

  Extents pointwise(rank + 2, 1);
  pointwise[0] = dims[0];
  pointwise[1] = dims[1] * taps;
  OutputLikeInput(b, b.Op("Conv",
                          {shaped(seen, {batch, b.Ints({pointwise[1] * conv.group}), outputs}),
                           b.Reshape(Widened(b, b.Input(1)), pointwise), Widened(b, b.Input(3))},
                          {{"group", conv.group}}));
}

Result<Col2Im> Col2Im::Parse(AttributeReader& read) { return Col2Im{Window::Parse(read)}; }

Result<Types> Col2Im::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kNumbers));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 3));
  UF_RETURN_IF_ERROR(RequireIndexList(context, 1));
  UF_RETURN_IF_ERROR(RequireIndexList(context, 2));
  const Type& columns = context.input(0);
  const std::optional<Shape> image = ShapeOperand(context, 1);
  if (!image || !columns.shape) return Single(columns.dtype);
  UF_RETURN_IF_ERROR(RequireShape(context, 2, {std::ssize(*image)}));
  Shape shape = *image;
  Dim channels = context.new_symbol();
  if (const std::optional<Extents> block = context.StaticContents(2)) {
    UF_ASSIGN_OR_RETURN(const Window complete, window.Completed(*block));
    Dim blocks = 1;
    for (size_t axis = 0; axis < shape.size(); ++axis)
      blocks = blocks * Max(complete.OutputExtent(axis, shape[axis]), 0);
    const Dim taps = ProductOf(ShapeOf(*block));
    channels = FloorDiv(columns[1], taps);
    UF_RETURN_IF_ERROR(
        RequireShape(context, 0, {columns[0], channels.is_static() ? channels * taps : columns[1], blocks}));
  }
  shape.insert(shape.begin(), {columns[0], channels});
  return Single(columns.dtype, std::move(shape));
}

namespace {

constexpr OpDef kOps[] = {
    Define<GridSample>({.name = "GridSample", .since_opset = 16, .min_inputs = 2, .max_inputs = 2}),
    Define<AffineGrid>(
        {.name = "AffineGrid", .since_opset = 20, .min_inputs = 2, .max_inputs = 2, .value_inputs = Inputs(1)}),
    Define<RoiAlign>({.name = "RoiAlign", .since_opset = 10, .min_inputs = 3, .max_inputs = 3}),
    Define<MaxRoiPool>({.name = "MaxRoiPool", .min_inputs = 2, .max_inputs = 2}),
    Define<DeformConv>({.name = "DeformConv", .since_opset = 19, .min_inputs = 3, .max_inputs = 5}),
    Define<Col2Im>(
        {.name = "Col2Im", .since_opset = 18, .min_inputs = 3, .max_inputs = 3, .value_inputs = Inputs(1, 2)}),
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
