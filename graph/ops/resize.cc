#include "graph/ops/resize.h"

#include <algorithm>
#include <cmath>
#include <numeric>

#include "graph/ops/families.h"
#include "graph/ops/rule.h"

namespace upflow::ops {
namespace {

constexpr double kLongestAxis = 0x1p62;

bool IsGiven(const Tensor* tensor) { return tensor != nullptr && tensor->count() != 0; }

Status ParseSinceOpset11(const Attributes& attributes, size_t rank, Resize& op) {
  UF_ASSIGN_OR_RETURN(const size_t coordinates,
                      ChoiceAttribute(attributes, "coordinate_transformation_mode",
                                      {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                       "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"}));
  UF_ASSIGN_OR_RETURN(
      const size_t rounding,
      ChoiceAttribute(attributes, "nearest_mode", {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil"}));
  UF_ASSIGN_OR_RETURN(const size_t aspect_ratio, ChoiceAttribute(attributes, "keep_aspect_ratio_policy",
                                                                 {"stretch", "not_larger", "not_smaller"}));
  op.coordinates = static_cast<Resize::Coordinates>(coordinates);
  op.rounding = static_cast<Resize::Rounding>(rounding);
  op.aspect_ratio = static_cast<Resize::AspectRatio>(aspect_ratio);
  UF_ASSIGN_OR_RETURN(op.antialias, attributes.Flag("antialias", false));
  UF_ASSIGN_OR_RETURN(op.exclude_outside, attributes.Flag("exclude_outside", false));
  UF_ASSIGN_OR_RETURN(op.cubic_coefficient, attributes.Float("cubic_coeff_a", -0.75F));
  UF_ASSIGN_OR_RETURN(op.extrapolation_value, attributes.Float("extrapolation_value", 0.0F));
  UF_ASSIGN_OR_RETURN(const std::vector<int64_t> axes, attributes.Ints("axes"));
  if (!axes.empty()) {
    UF_ASSIGN_OR_RETURN(op.axes, ResolveAxes(axes, rank));
  }
  op.roi_input = 1;
  op.scales_input = 2;
  op.sizes_input = 3;
  return Ok();
}

Status RequireEntries(const Resize& op, std::string_view name, size_t found, size_t per_axis = 1) {
  if (found == op.axes.size() * per_axis) return Ok();
  return InvalidModel("{} has {} entries, but must have {} for {} axes", name, found, op.axes.size() * per_axis,
                      op.axes.size());
}

Result<std::vector<float>> ScalesOf(const Resize& op, const Tensor* input) {
  std::vector<float> scales = op.fixed_scales;
  if (IsGiven(input)) scales.assign(input->data<float>(), input->data<float>() + input->count());
  UF_RETURN_IF_ERROR(RequireEntries(op, "scales", scales.size()));
  if (std::ranges::all_of(scales, [](float scale) { return scale > 0 && std::isfinite(scale); })) return scales;
  return InvalidModel("scales are [{}], but must be positive and finite", Joined(scales));
}

// floor(extent * scale), unless that needs an extent which is not known yet.
std::optional<Dim> ScaledExtent(const Dim& extent, float scale) {
  constexpr int64_t kDenominator = 256;
  if (const float numerator = scale * kDenominator; numerator == std::floor(numerator) && numerator < 0x1p30F) {
    const int64_t common = std::gcd(static_cast<int64_t>(numerator), kDenominator);
    return FloorDiv(extent * (static_cast<int64_t>(numerator) / common), kDenominator / common);
  }
  if (!extent.is_static()) return std::nullopt;
  // In float32, as exporters assume: 10 * 0.7F is 7, although 0.7F is less than 0.7.
  return static_cast<int64_t>(std::min<double>(static_cast<float>(extent.value()) * scale, kLongestAxis));
}

Status ApplySizes(const Resize& op, const Tensor& sizes, std::vector<ResizeAxis>& axes) {
  UF_RETURN_IF_ERROR(RequireEntries(op, "sizes", sizes.count()));
  std::optional<double> common;
  for (size_t entry = 0; entry < op.axes.size(); ++entry) {
    ResizeAxis& axis = axes[op.axes[entry]];
    axis.output = sizes.IntAt(entry);
    axis.length = axis.output;
    if (axis.output < 0 || (axis.input == 0 && axis.output != 0)) {
      return InvalidModel("axis {} cannot be resized from {} to {}", op.axes[entry], axis.input, axis.output);
    }
    if (axis.input == 0) continue;
    const double scale = axis.length / axis.input;
    common = op.aspect_ratio == Resize::AspectRatio::kNotLarger ? std::min(common.value_or(scale), scale)
                                                                : std::max(common.value_or(scale), scale);
  }
  if (op.aspect_ratio == Resize::AspectRatio::kStretch) return Ok();
  for (const size_t index : op.axes) {
    ResizeAxis& axis = axes[index];
    axis.length = std::min(common.value_or(1) * axis.input, kLongestAxis);
    axis.output = std::llround(axis.length);
  }
  return Ok();
}

int64_t NearestIndex(Resize::Rounding rounding, const ResizeAxis& axis, double exact) {
  // Scales are float32, so that what lies beyond that precision is noise: 1 / (1 / 3.0F) must be 3.
  const double source = static_cast<float>(exact);
  switch (rounding) {
    case Resize::Rounding::kPreferFloor:
      return static_cast<int64_t>(std::ceil(source - 0.5));
    case Resize::Rounding::kPreferCeil:
      return static_cast<int64_t>(std::floor(source + 0.5));
    case Resize::Rounding::kFloor:
      return static_cast<int64_t>(std::floor(source));
    case Resize::Rounding::kCeil:
      return static_cast<int64_t>(std::ceil(source));
    case Resize::Rounding::kByScale:
      break;
  }
  return static_cast<int64_t>(axis.length < axis.input ? std::ceil(source) : std::floor(source));
}

Status CheckOperands(const InferContext& context, const Resize& op) {
  if (op.mode != Resize::Mode::kNearest || op.coordinates == Resize::Coordinates::kCropAndResize) {
    UF_RETURN_IF_ERROR(RequireDType(context, 0, kNumbers));
  }
  UF_RETURN_IF_ERROR(RequireDType(context, op.roi_input, kFloats));
  UF_RETURN_IF_ERROR(RequireDType(context, op.scales_input, DTypes(DType::kFloat32)));
  UF_RETURN_IF_ERROR(RequireDType(context, op.sizes_input, DTypes(DType::kInt64)));
  UF_RETURN_IF_ERROR(RequireRank(context, op.scales_input, 1));
  return RequireRank(context, op.sizes_input, 1);
}

// What can be said of the resized axes while some extents or values are unknown.
Result<Shape> SymbolicShape(const InferContext& context, const Resize& op) {
  Shape shape = *context.input(0).shape;
  std::vector<std::optional<Dim>> resized(op.axes.size());
  const std::optional<std::vector<Dim>> sizes = context.Contents(op.sizes_input);
  if (sizes && !sizes->empty()) {
    UF_RETURN_IF_ERROR(RequireEntries(op, "sizes", sizes->size()));
    if (op.aspect_ratio == Resize::AspectRatio::kStretch) resized.assign(sizes->begin(), sizes->end());
  } else if (IsGiven(context.value(op.scales_input)) || !op.fixed_scales.empty()) {
    UF_ASSIGN_OR_RETURN(const std::vector<float> scales, ScalesOf(op, context.value(op.scales_input)));
    for (size_t entry = 0; entry < scales.size(); ++entry) {
      resized[entry] = ScaledExtent(shape[op.axes[entry]], scales[entry]);
    }
  }
  for (size_t entry = 0; entry < resized.size(); ++entry) {
    shape[op.axes[entry]] = resized[entry] ? *resized[entry] : context.new_symbol();
  }
  return shape;
}

Result<Types> InferResize(const InferContext& context) {
  const Type& data = context.input(0);
  if (!data.shape) return Single(data.dtype);
  UF_ASSIGN_OR_RETURN(const Resize op, Resize::Parse(context.node, data.rank()));
  UF_RETURN_IF_ERROR(CheckOperands(context, op));
  const auto is_known = [&](size_t input) {
    return !context.has_input(input) || context.value(input) != nullptr || StaticCount(context, input) == 0;
  };
  const std::optional<Extents> dims = StaticExtents(*data.shape);
  const bool needs_roi = op.coordinates == Resize::Coordinates::kCropAndResize;
  if (!dims || !is_known(op.scales_input) || !is_known(op.sizes_input) || (needs_roi && !is_known(op.roi_input))) {
    UF_ASSIGN_OR_RETURN(Shape shape, SymbolicShape(context, op));
    return Single(data.dtype, std::move(shape));
  }
  UF_ASSIGN_OR_RETURN(
      const std::vector<ResizeAxis> axes,
      op.Resolve(*dims, context.value(op.roi_input), context.value(op.scales_input), context.value(op.sizes_input)));
  Shape shape;
  for (const ResizeAxis& axis : axes) shape.emplace_back(axis.output);
  return Single(data.dtype, std::move(shape));
}

constexpr OpDef kOps[] = {
    {.name = "Resize",
     .since_opset = 10,
     .min_inputs = 2,
     .max_inputs = 2,
     .value_inputs = Inputs(1),
     .infer = InferResize},
    {.name = "Resize", .since_opset = 11, .max_inputs = 4, .value_inputs = Inputs(1, 2, 3), .infer = InferResize},
    {.name = "Upsample", .since_opset = 7, .infer = InferResize},
    {.name = "Upsample",
     .since_opset = 9,
     .min_inputs = 2,
     .max_inputs = 2,
     .value_inputs = Inputs(1),
     .infer = InferResize},
};

}  // namespace

double CubicWeight(double distance, double a) {
  const double x = std::abs(distance);
  if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

Result<Resize> Resize::Parse(const Node& node, size_t rank) {
  Resize op;
  UF_ASSIGN_OR_RETURN(const size_t mode,
                      ChoiceAttribute(node.attributes, "mode", {"nearest", "linear", "cubic", "bilinear"}));
  // Old exporters wrote "bilinear".
  op.mode = mode > static_cast<size_t>(Mode::kCubic) ? Mode::kLinear : static_cast<Mode>(mode);
  op.axes.resize(rank);
  std::iota(op.axes.begin(), op.axes.end(), 0);
  if (node.op == "Resize" && node.opset >= 11) {
    UF_RETURN_IF_ERROR(ParseSinceOpset11(node.attributes, rank, op));
  } else if (op.mode == Mode::kCubic) {
    return InvalidModel(R"(mode "cubic" needs Resize of opset 11 or later)");
  } else if (node.opset >= 9) {
    op.scales_input = 1;
  } else {
    UF_ASSIGN_OR_RETURN(op.fixed_scales, node.attributes.Floats("scales"));
  }
  return op;
}

Result<std::vector<ResizeAxis>> Resize::Resolve(ExtentsView dims, const Tensor* roi, const Tensor* scales,
                                                const Tensor* sizes) const {
  std::vector<ResizeAxis> resolved;
  for (const int64_t extent : dims) resolved.push_back({extent, extent, static_cast<double>(extent)});
  if (IsGiven(sizes)) {
    if (IsGiven(scales)) return InvalidModel("it has both scales and sizes, but takes only one of them");
    UF_RETURN_IF_ERROR(ApplySizes(*this, *sizes, resolved));
  } else {
    UF_ASSIGN_OR_RETURN(const std::vector<float> factors, ScalesOf(*this, scales));
    for (size_t entry = 0; entry < axes.size(); ++entry) {
      ResizeAxis& axis = resolved[axes[entry]];
      axis.output = ScaledExtent(axis.input, factors[entry])->value();
      axis.length = static_cast<double>(axis.input) * factors[entry];
    }
  }
  // PyTorch and ONNX Runtime copy an input whose shape the scales leave as it is, and with antialias any such axis.
  const bool may_copy = antialias || std::ranges::equal(resolved, dims, {}, &ResizeAxis::output);
  for (ResizeAxis& axis : resolved) {
    if (may_copy && axis.output == axis.input) axis.length = axis.input;
  }
  if (coordinates != Coordinates::kCropAndResize || !IsGiven(roi)) return resolved;
  UF_RETURN_IF_ERROR(RequireEntries(*this, "roi", roi->count(), 2));
  for (size_t entry = 0; entry < axes.size(); ++entry) {
    resolved[axes[entry]].roi_start = roi->DoubleAt(entry);
    resolved[axes[entry]].roi_end = roi->DoubleAt(axes.size() + entry);
  }
  return resolved;
}

double Resize::Source(const ResizeAxis& axis, int64_t position) const {
  const auto x = static_cast<double>(position);
  const auto input = static_cast<double>(axis.input);
  const double centre = (x + 0.5) * input / axis.length;
  // Corners map to corners, as in PyTorch and ONNX Runtime. ONNX's reference code takes `length`, and misses the last.
  const auto last = static_cast<double>(axis.output - 1);
  const bool is_single = axis.output <= 1;
  switch (coordinates) {
    case Coordinates::kHalfPixel:
      return centre - 0.5;
    case Coordinates::kHalfPixelSymmetric:
      return input / 2 * (1 - axis.output / axis.length) + centre - 0.5;
    case Coordinates::kPytorchHalfPixel:
      return is_single ? 0 : centre - 0.5;
    case Coordinates::kAlignCorners:
      return is_single ? 0 : x * (input - 1) / last;
    case Coordinates::kAsymmetric:
      return x * input / axis.length;
    case Coordinates::kHalfPixelForNearest:
      return centre;
    case Coordinates::kCropAndResize:
      break;
  }
  const double along = is_single ? 0.5 : x / last;
  return std::lerp(axis.roi_start, axis.roi_end, along) * (input - 1);
}

std::vector<Resize::Tap> Resize::Taps(const ResizeAxis& axis, int64_t position) const {
  if (axis.is_identity()) return {{position, 1}};
  const double source = Source(axis, position);
  const int64_t last = axis.input - 1;
  const bool is_inside = source >= 0 && source <= static_cast<double>(last);
  if (coordinates == Coordinates::kCropAndResize && !is_inside) return {};
  if (mode == Mode::kNearest) return {{std::clamp<int64_t>(NearestIndex(rounding, axis, source), 0, last), 1}};

  const double stretch = antialias ? std::max(1.0, axis.input / axis.length) : 1;
  const double radius = (mode == Mode::kLinear ? 1 : 2) * stretch;
  std::vector<Tap> taps;
  double total = 0;
  for (auto index = static_cast<int64_t>(std::floor(source - radius)) + 1; index < source + radius; ++index) {
    const double distance = std::abs(index - source) / stretch;
    const double weight = mode == Mode::kLinear ? 1 - distance : CubicWeight(distance, cubic_coefficient);
    if (weight == 0 || (exclude_outside && (index < 0 || index > last))) continue;
    taps.push_back({std::clamp<int64_t>(index, 0, last), weight});
    total += weight;
  }
  for (Tap& tap : taps) tap.weight /= total;
  return taps;
}

std::span<const OpDef> ResizeOps() { return kOps; }

}  // namespace upflow::ops
