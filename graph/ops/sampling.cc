#include "graph/ops/sampling.h"

#include "graph/ops/families.h"
#include "graph/ops/rule.h"
#include "graph/ops/window.h"

namespace upflow::ops {
namespace {

constexpr int64_t kMostSamplesPerAxis = 4096;

// An image with no pixels has no border to sample.
Status RequirePixels(const Type& image) {
  if (ProductOf(std::span(*image.shape).subspan(2)) != 0) return Ok();
  return InvalidModel("input 0 is {}, but must have at least one pixel", image);
}

Result<Types> InferGridSample(const InferContext& context) {
  UF_RETURN_IF_ERROR(GridSample::Parse(context.attributes()).status());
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

Result<Types> InferAffineGrid(const InferContext& context) {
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

Result<Types> InferRoiAlign(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(const RoiAlign op, RoiAlign::Parse(context.node));
  UF_RETURN_IF_ERROR(RequireDType(context, 2, kIndices));
  return PooledRegions(context, 4, op.height, op.width);
}

Result<Types> InferMaxRoiPool(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(const Extents pooled, context.attributes().Ints("pooled_shape"));
  if (pooled.size() != 2)
    return InvalidModel("pooled_shape is {}, but must be a height and a width", FormatExtents(pooled));
  return PooledRegions(context, 5, pooled[0], pooled[1]);
}

Result<Types> InferDeformConv(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kFloats));
  UF_ASSIGN_OR_RETURN(const int64_t offset_groups, context.attributes().Int("offset_group", 1));
  UF_ASSIGN_OR_RETURN(const std::optional<Shape> result, ConvShape(context, 0, 1));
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

Result<Types> InferCol2Im(const InferContext& context) {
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
    UF_ASSIGN_OR_RETURN(const Window window, Window::Parse(context.attributes(), *block));
    Dim blocks = 1;
    for (size_t axis = 0; axis < shape.size(); ++axis) blocks = blocks * Max(window.OutputExtent(axis, shape[axis]), 0);
    const Dim taps = ProductOf(ShapeOf(*block));
    channels = FloorDiv(columns[1], taps);
    UF_RETURN_IF_ERROR(
        RequireShape(context, 0, {columns[0], channels.is_static() ? channels * taps : columns[1], blocks}));
  }
  shape.insert(shape.begin(), {columns[0], channels});
  return Single(columns.dtype, std::move(shape));
}

constexpr OpDef kOps[] = {
    {.name = "GridSample", .since_opset = 16, .min_inputs = 2, .max_inputs = 2, .infer = InferGridSample},
    {.name = "AffineGrid",
     .since_opset = 20,
     .min_inputs = 2,
     .max_inputs = 2,
     .value_inputs = Inputs(1),
     .infer = InferAffineGrid},
    {.name = "RoiAlign", .since_opset = 10, .min_inputs = 3, .max_inputs = 3, .infer = InferRoiAlign},
    {.name = "MaxRoiPool", .min_inputs = 2, .max_inputs = 2, .infer = InferMaxRoiPool},
    {.name = "DeformConv", .since_opset = 19, .min_inputs = 3, .max_inputs = 5, .infer = InferDeformConv},
    {.name = "Col2Im",
     .since_opset = 18,
     .min_inputs = 3,
     .max_inputs = 3,
     .value_inputs = Inputs(1, 2),
     .infer = InferCol2Im},
};

}  // namespace

Result<GridSample> GridSample::Parse(const Attributes& attributes) {
  // Opset 20 renamed the modes.
  UF_ASSIGN_OR_RETURN(const size_t name,
                      ChoiceAttribute(attributes, "mode", {"linear", "nearest", "cubic", "bilinear", "bicubic"}));
  constexpr Mode kModes[] = {Mode::kLinear, Mode::kNearest, Mode::kCubic, Mode::kLinear, Mode::kCubic};
  UF_ASSIGN_OR_RETURN(const size_t padding,
                      ChoiceAttribute(attributes, "padding_mode", {"zeros", "border", "reflection"}));
  UF_ASSIGN_OR_RETURN(const bool align_corners, attributes.Flag("align_corners", false));
  return GridSample{kModes[name], static_cast<Padding>(padding), align_corners};
}

Result<RoiAlign> RoiAlign::Parse(const Node& node) {
  const Attributes& attributes = node.attributes;
  RoiAlign op{};
  UF_ASSIGN_OR_RETURN(op.height, attributes.Int("output_height", 1));
  UF_ASSIGN_OR_RETURN(op.width, attributes.Int("output_width", 1));
  UF_ASSIGN_OR_RETURN(op.sampling_ratio, attributes.Int("sampling_ratio", 0));
  if (op.sampling_ratio < 0 || op.sampling_ratio > kMostSamplesPerAxis) {
    return InvalidModel("sampling_ratio is {}, but must be 0 to {}", op.sampling_ratio, kMostSamplesPerAxis);
  }
  UF_ASSIGN_OR_RETURN(op.spatial_scale, attributes.Float("spatial_scale", 1.0F));
  UF_ASSIGN_OR_RETURN(const size_t mode, ChoiceAttribute(attributes, "mode", {"avg", "max"}));
  UF_ASSIGN_OR_RETURN(const size_t coordinates, ChoiceAttribute(attributes, "coordinate_transformation_mode",
                                                                {"half_pixel", "output_half_pixel"}));
  op.takes_maximum = mode == 1;
  op.half_pixel = node.opset >= 16 && coordinates == 0;
  return op;
}

std::span<const OpDef> SamplingOps() { return kOps; }

}  // namespace upflow::ops
