// Resize, one axis at a time. The operator's many conventions end up in tables of taps, so the code only looks them up.

#include "graph/ops/image/resize.h"

#include <algorithm>
#include <cmath>
#include <functional>
#include <optional>

#include "backends/cpu/generic/families.h"
#include "backends/cpu/generic/movers.h"
#include "backends/cpu/generic/quantize.h"
#include "graph/base/checked_allocator.h"
#include "graph/ops/quantized/resize.h"

namespace upflow::cpu {
namespace {

// The operands are the taps' offsets, the data, the taps' weights and the result.
Routine BlendRoutine(LoweringContext& context, DType dtype, bool per_column) {
  const Access table = per_column ? Access::kDense : Access::kRepeated;
  FormulaBuilder f;
  const Term offset = f.Read(DType::kInt64, table);
  const Term x = f.ReadAt(offset, dtype, per_column ? Access::kRepeated : Access::kDense).Widened();
  const Term weight = f.Read(x.dtype, table);
  // Outputs with fewer taps than others have spare ones, which must not turn an infinity into NaN.
  const Term share = Where(Test("Equal", {weight, weight.Constant(0)}), weight, x * weight);
  f.Write(f.Fold(Combine::kSum, share, /*folds_columns=*/false).As(dtype));
  Routine routine = context.Compile(f);
  routine.leader = 3;
  return routine;
}

Routine CastRoutine(LoweringContext& context, DType from, DType to) {
  FormulaBuilder f;
  Term x = f.Read(from);
  if (IsInteger(to)) {
    const double range = std::ldexp(1.0, BitsOf(to));
    const double lowest = IsSignedInteger(to) ? -range / 2 : 0;
    x = Clamp(Apply("Round", {x}), x.Constant(lowest), x.Constant(lowest + range - 1));
  }
  f.Write(x.As(to), Access::kAny);
  return context.Compile(f);
}

// What the data is between axes. Integers are rounded only at the end. A cubic overshoots, so that 16-bit floats could
// overflow after one axis although the result fits.
DType IntermediateType(ops::Resize::Mode mode, DType stored) {
  if (mode == ops::Resize::Mode::kNearest) return stored;
  if (IsInteger(stored)) return SizeOf(stored) == 1 ? DType::kFloat32 : DType::kFloat64;
  return mode == ops::Resize::Mode::kCubic ? WorkingType(stored) : stored;
}

bool IsQuantized(const Node& node) { return node.Is(ops::QuantizedResize::kName, kUpflowDomain); }

// The scales and the sizes follow it.
size_t RoiInput(const Node& node) {
  return IsQuantized(node) ? size_t{ops::QuantizedResize::kRegion} : size_t{ops::Resize::kRoi};
}

// Whether a quantised Resize only copies integers.
bool KeepsIntegers(LoweringContext& context, const ops::Resize& resize) {
  const Node& node = context.node();
  for (size_t input = 1; input < RoiInput(node); ++input) context.Bake(node.input(input));
  const std::optional<Grid> grid = Grid::Of(context.graph(), node, ops::QuantizedResize::kData + 1);
  return grid && grid == Grid::Of(context.graph(), node, ops::QuantizedResize::kResultScale) &&
         context.input(0).dtype == context.output(0).dtype && resize.mode == ops::Resize::Mode::kNearest &&
         resize.coordinates != ops::Resize::Coordinates::kCropAndResize;
}

class Resampler {
 public:
  Resampler(LoweringContext& context, ops::Resize resize)
      : resize_(std::move(resize)),
        roi_(RoiInput(context.node())),
        dtype_(IntermediateType(resize_.mode, context.input(0).dtype)),
        layout_(context.layout(context.node().outputs[0])),
        copier_(context, dtype_) {
    for (const bool per_column : {false, true}) {
      routines_[per_column] =
          blends() ? BlendRoutine(context, dtype_, per_column) : FetchRoutine(context, dtype_, per_column);
    }
    if (const DType stored = context.input(0).dtype; stored != dtype_) {
      casts_ = Casts{.widen = CastRoutine(context, stored, dtype_), .narrow = CastRoutine(context, dtype_, stored)};
    }
  }

  Status operator()(Schedule& s) const {
    if (!casts_) return Resize(s, s.Input(0), s.Output(0));
    const View data = s.Scratch(dtype_, s.Input(0).dims, layout_);
    const View result = s.Scratch(dtype_, s.Output(0).dims, layout_);
    s.Add(casts_->widen, {s.Input(0), data});
    UF_RETURN_IF_ERROR(Resize(s, data, result));
    s.Add(casts_->narrow, {result, s.Output(0)});
    return Ok();
  }

 private:
  struct Casts {
    Routine widen;
    Routine narrow;
  };

  Status Resize(Schedule& s, View from, const View& result) const {
    UF_ASSIGN_OR_RETURN(const std::vector<ops::ResizeAxis> axes,
                        resize_.Resolve(from.dims, s.OnHost(roi_), s.OnHost(roi_ + 1), s.OnHost(roi_ + 2)));
    if (CountOf(from.dims) == 0) return InvalidArgument("empty data {} cannot be enlarged", FormatExtents(from.dims));
    Extents changing = MemoryOrder(from.rank(), layout_);
    std::erase_if(changing, [&](int64_t axis) { return axes[axis].is_identity(); });
    if (changing.empty()) copier_.Add(s, from, result);

    // The innermost axis is the dearest, and has its turn while the data is smallest: the last of those that shrink,
    // or the first of those that grow.
    const auto shrinks = [&](int64_t axis) { return axes[axis].output < from.dims[axis]; };
    Extents growing(changing.rbegin(), changing.rend());
    std::erase_if(growing, shrinks);
    std::erase_if(changing, std::not_fn(shrinks));
    changing.insert(changing.end(), growing.begin(), growing.end());
    std::vector<View> outside;
    for (const int64_t axis : changing) {
      const View to =
          axis == changing.back() ? result : s.Scratch(dtype_, from.Narrowed(axis, 0, axes[axis].output).dims, layout_);
      Resample(s, axis, axes[axis], from, to, result, outside);
      from = to;
    }
    const View filler = s.Table(Tensor::FromDoubles(dtype_, {}, {{resize_.extrapolation_value}}));
    for (const View& part : outside) copier_.Add(s, filler, part);
    return Ok();
  }

  bool blends() const { return resize_.mode != ops::Resize::Mode::kNearest; }

  // Adds to `outside` the parts of the final result that lie beyond the data.
  void Resample(Schedule& s, size_t axis, const ops::ResizeAxis& geometry, const View& from, const View& to,
                const View& result, std::vector<View>& outside) const {
    const int64_t length = geometry.output;
    CheckedVector<int64_t> offsets(length);  // [tap, position], as are the weights.
    CheckedVector<double> weights(length);
    for (int64_t position = 0; position < length; ++position) {
      const std::vector<ops::Resize::Tap> taps = resize_.Taps(geometry, position);
      if (taps.empty()) outside.push_back(result.Narrowed(axis, position, 1));
      offsets.resize(std::max(offsets.size(), taps.size() * length));
      weights.resize(offsets.size());
      for (size_t i = 0; i < taps.size(); ++i) {
        offsets[i * length + position] = taps[i].index * from.strides[axis];
        weights[i * length + position] = taps[i].weight;
      }
    }
    Extents dims(to.rank() + 1, 1);
    dims[0] = offsets.size() / length;
    dims[axis + 1] = length;
    std::vector<View> operands = {s.Table(Tensor::FromInts(DType::kInt64, dims, offsets)), from.Narrowed(axis, 0, 1),
                                  to};
    if (blends()) operands.insert(operands.end() - 1, s.Table(Tensor::FromDoubles(WorkingType(dtype_), dims, weights)));
    s.Add(routines_[InnermostAxis(to) == axis], operands, AxisRange(0, 1));
  }

  ops::Resize resize_;
  size_t roi_;
  DType dtype_;
  Layout layout_;
  Copier copier_;
  std::optional<Casts> casts_;
  Routine routines_[2];  // By whether the axis is the innermost.
};

Result<ScheduleBuilder> Lower(LoweringContext& context) {
  const Node& node = context.node();
  auto resize = ops::As<ops::Resize>(node);
  if (IsQuantized(node) && !KeepsIntegers(context, resize)) return Unsupported("it must be computed on real numbers");
  if (resize.mode != ops::Resize::Mode::kNearest && context.input(0).dtype == DType::kBool) {
    return Unsupported("code is generated to interpolate numbers, not bools");
  }
  context.Require(node.inputs[0], context.layout(node.outputs[0]));
  for (size_t input = RoiInput(node); input < node.inputs.size(); ++input) context.UseOnHost(input);
  return Resampler(context, std::move(resize));
}

// Channels-last even after a global pool, whose result could be read as either.
Layout LayoutOf(const Planner& planner, const Node& node) { return planner.layout(node.inputs[0]); }

}  // namespace

const Family kResize = LoweredFamily<Lower>("resize", "Resize upflow.QuantizedResize", LayoutOf);

}  // namespace upflow::cpu
