#include "graph/ops/image/resize.h"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace upflow::ops {
namespace {

constexpr double kLongestAxis = 0x1p62;

bool IsGiven(const Tensor* tensor) { return tensor != nullptr && tensor->count() != 0; }

using Axes = std::vector<size_t>;

Result<Axes> ResizedAxes(const Resize& op, size_t rank) {
  if (!op.axes.empty()) return ResolveAxes(op.axes, rank);
  Axes all(rank);
  std::iota(all.begin(), all.end(), 0);
  return all;
}

Status RequireEntries(const Axes& axes, std::string_view name, size_t found, size_t per_axis = 1) {
  if (found == axes.size() * per_axis) return Ok();
  return InvalidModel("{} has {} entries, but must have {} for {} axes", name, found, axes.size() * per_axis,
                      axes.size());
}

Result<std::vector<float>> ScalesOf(const Axes& axes, const Tensor* input) {
  std::vector<float> scales;
  if (IsGiven(input)) scales.assign(input->data<float>(), input->data<float>() + input->count());
  UF_RETURN_IF_ERROR(RequireEntries(axes, "scales", scales.size()));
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

Status ApplySizes(const Resize& op, const Axes& listed, const Tensor& sizes, std::vector<ResizeAxis>& axes) {
  UF_RETURN_IF_ERROR(RequireEntries(listed, "sizes", sizes.count()));
  std::optional<double> common;
  for (size_t entry = 0; entry < listed.size(); ++entry) {
    ResizeAxis& axis = axes[listed[entry]];
    axis.output = sizes.IntAt(entry);
    axis.length = axis.output;
    if (axis.output < 0 || (axis.input == 0 && axis.output != 0)) {
      return InvalidModel("axis {} cannot be resized from {} to {}", listed[entry], axis.input, axis.output);
    }
    if (axis.input == 0) continue;
    const double scale = axis.length / axis.input;
    common = op.aspect_ratio == Resize::AspectRatio::kNotLarger ? std::min(common.value_or(scale), scale)
                                                                : std::max(common.value_or(scale), scale);
  }
  if (op.aspect_ratio == Resize::AspectRatio::kStretch) return Ok();
  for (const size_t index : listed) {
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
  UF_RETURN_IF_ERROR(RequireDType(context, Resize::kRoi, kFloats));
  UF_RETURN_IF_ERROR(RequireDType(context, Resize::kScales, DTypes(DType::kFloat32)));
  UF_RETURN_IF_ERROR(RequireDType(context, Resize::kSizes, DTypes(DType::kInt64)));
  UF_RETURN_IF_ERROR(RequireRank(context, Resize::kScales, 1));
  return RequireRank(context, Resize::kSizes, 1);
}

// What can be said of the resized axes while some extents or values are unknown.
Result<Shape> SymbolicShape(const InferContext& context, const Resize& op) {
  Shape shape = *context.input(0).shape;
  UF_ASSIGN_OR_RETURN(const Axes listed, ResizedAxes(op, shape.size()));
  std::vector<std::optional<Dim>> resized(listed.size());
  const std::optional<std::vector<Dim>> sizes = context.Contents(Resize::kSizes);
  if (sizes && !sizes->empty()) {
    UF_RETURN_IF_ERROR(RequireEntries(listed, "sizes", sizes->size()));
    if (op.aspect_ratio == Resize::AspectRatio::kStretch) resized.assign(sizes->begin(), sizes->end());
  } else if (IsGiven(context.value(Resize::kScales))) {
    UF_ASSIGN_OR_RETURN(const std::vector<float> scales, ScalesOf(listed, context.value(Resize::kScales)));
    for (size_t entry = 0; entry < scales.size(); ++entry) {
      resized[entry] = ScaledExtent(shape[listed[entry]], scales[entry]);
    }
  }
  for (size_t entry = 0; entry < resized.size(); ++entry) {
    shape[listed[entry]] = resized[entry] ? *resized[entry] : context.new_symbol();
  }
  return shape;
}

}  // namespace

Result<Resize> Resize::Parse(AttributeReader& read) {
  constexpr Mode kModes[] = {Mode::kNearest, Mode::kLinear, Mode::kCubic, Mode::kLinear};
  return Resize{
      .mode = kModes[read.Choice<size_t>("mode", {"nearest", "linear", "cubic", "bilinear"})],
      .coordinates =
          read.Choice<Coordinates>("coordinate_transformation_mode",
                                   {"half_pixel", "half_pixel_symmetric", "pytorch_half_pixel", "align_corners",
                                    "asymmetric", "tf_crop_and_resize", "tf_half_pixel_for_nn"}),
      .rounding = read.Choice<Rounding>("nearest_mode",
                                        {"round_prefer_floor", "round_prefer_ceil", "floor", "ceil", kRoundByScale}),
      .aspect_ratio = read.Choice<AspectRatio>("keep_aspect_ratio_policy", {"stretch", "not_larger", "not_smaller"}),
      .antialias = read.Flag("antialias"),
      .exclude_outside = read.Flag("exclude_outside"),
      .cubic_coefficient = read.Float("cubic_coeff_a", -0.75F),
      .extrapolation_value = read.Float("extrapolation_value", 0.0F),
      .axes = read.Ints("axes")};
}

// One axis at a time, so the axes that grow may all come before those that shrink.
double Resize::Flops(const Work& work) const {
  Extents largest(work.output.size());
  for (size_t axis = 0; axis < largest.size(); ++axis)
    largest[axis] = std::max(work.output[axis], work.inputs[0][axis]);
  return Work::Count(largest);
}

Result<Types> Resize::Infer(const InferContext& context) const {
  const Type& data = context.input(0);
  if (!data.shape) return Single(data.dtype);
  UF_RETURN_IF_ERROR(CheckOperands(context, *this));
  const auto is_known = [&](size_t input) {
    return !context.has_input(input) || context.value(input) != nullptr || StaticCount(context, input) == 0;
  };
  const std::optional<Extents> dims = StaticExtents(*data.shape);
  const bool needs_roi = coordinates == Coordinates::kCropAndResize;
  if (!dims || !is_known(kScales) || !is_known(kSizes) || (needs_roi && !is_known(kRoi))) {
    UF_ASSIGN_OR_RETURN(Shape shape, SymbolicShape(context, *this));
    return Single(data.dtype, std::move(shape));
  }
  UF_ASSIGN_OR_RETURN(const std::vector<ResizeAxis> resolved,
                      Resolve(*dims, context.value(kRoi), context.value(kScales), context.value(kSizes)));
  Shape shape;
  for (const ResizeAxis& axis : resolved) shape.emplace_back(axis.output);
  return Single(data.dtype, std::move(shape));
}

double CubicWeight(double distance, double a) {
  const double x = std::abs(distance);
  if (x <= 1) return ((a + 2) * x - (a + 3)) * x * x + 1;
  return x < 2 ? a * (((x - 5) * x + 8) * x - 4) : 0;
}

Result<std::vector<ResizeAxis>> Resize::Resolve(ExtentsView dims, const Tensor* roi, const Tensor* scales,
                                                const Tensor* sizes) const {
  UF_ASSIGN_OR_RETURN(const Axes listed, ResizedAxes(*this, dims.size()));
  std::vector<ResizeAxis> resolved;
  for (const int64_t extent : dims) resolved.push_back({extent, extent, static_cast<double>(extent)});
  if (IsGiven(sizes)) {
    if (IsGiven(scales)) return InvalidModel("it has both scales and sizes, but takes only one of them");
    UF_RETURN_IF_ERROR(ApplySizes(*this, listed, *sizes, resolved));
  } else {
    UF_ASSIGN_OR_RETURN(const std::vector<float> factors, ScalesOf(listed, scales));
    for (size_t entry = 0; entry < listed.size(); ++entry) {
      ResizeAxis& axis = resolved[listed[entry]];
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
  UF_RETURN_IF_ERROR(RequireEntries(listed, "roi", roi->count(), 2));
  for (size_t entry = 0; entry < listed.size(); ++entry) {
    resolved[listed[entry]].roi_start = roi->DoubleAt(entry);
    resolved[listed[entry]].roi_end = roi->DoubleAt(listed.size() + entry);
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

namespace {

constexpr OpDef kOps[] = {
    Define<Resize>({.name = "Resize", .since_opset = 10, .max_inputs = 4, .value_inputs = Inputs(1, 2, 3)}),
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
