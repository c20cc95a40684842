#include "graph/ops/movement/slice.h"

#include <algorithm>
#include <numeric>

namespace upflow::ops {
namespace {

// No tensor has this many elements, and a few such numbers add up without overflow.
constexpr int64_t kHuge = int64_t{1} << 58;

// The axes that lists of `count` entries speak of: the first ones, unless they are named.
Result<std::vector<size_t>> ListedAxes(Extents axes, size_t count, size_t rank) {
  if (axes.empty()) {
    axes.resize(count);
    std::iota(axes.begin(), axes.end(), 0);
  }
  if (axes.size() != count) return InvalidModel("axes is {}, but must have {} entries", FormatExtents(axes), count);
  return ResolveAxes(axes, rank);
}

struct SymbolicRange {
  Dim start;
  int64_t step;
  Dim count;
};

// Nothing if the bound's sign is unknown.
std::optional<Dim> FromFront(const Dim& bound, const Dim& extent) {
  if (bound.LowerBound().value_or(-1) >= 0) return bound;
  return bound.is_static() ? std::optional(bound + extent) : std::nullopt;
}

std::optional<SymbolicRange> RangeOf(const Dim& extent, const Dim& start, const Dim& end, int64_t step) {
  const std::optional<Dim> from = FromFront(start, extent);
  // As in ONNX Runtime, the largest integer means "to the end" in either direction.
  const bool runs_to_front = step < 0 && end.is_static() && (end.value() == INT32_MAX || end.value() >= kHuge);
  const std::optional<Dim> to = runs_to_front ? Dim(-1) : FromFront(end, extent);
  if (!from || !to) return std::nullopt;
  const Dim highest = step > 0 ? extent : extent - 1;
  const Dim first = Min(Max(*from, 0), highest);
  const Dim stop = Min(Max(*to, step > 0 ? 0 : -1), highest);
  const Dim distance = Max(step > 0 ? stop - first : first - stop, 0);
  return SymbolicRange{first, step, CeilDiv(distance, std::abs(std::clamp(step, -kHuge, kHuge)))};
}

Result<std::vector<std::optional<SymbolicRange>>> RangesOf(const Shape& shape, const Shape& starts, const Shape& ends,
                                                           const Extents& axes, Extents steps) {
  if (steps.empty()) steps.assign(starts.size(), 1);
  if (ends.size() != starts.size() || steps.size() != starts.size()) {
    return InvalidModel("starts {}, ends {} and steps {} must be equally long", starts, ends, FormatExtents(steps));
  }
  UF_ASSIGN_OR_RETURN(const std::vector<size_t> sliced, ListedAxes(axes, starts.size(), shape.size()));
  std::vector<std::optional<SymbolicRange>> ranges;
  ranges.reserve(shape.size());
  for (const Dim& extent : shape) ranges.emplace_back(SymbolicRange{0, 1, extent});
  for (size_t i = 0; i < sliced.size(); ++i) {
    if (steps[i] == 0) return InvalidModel("steps is {}, but a step cannot be 0", FormatExtents(steps));
    ranges[sliced[i]] = RangeOf(shape[sliced[i]], starts[i], ends[i], steps[i]);
  }
  return ranges;
}

std::optional<std::vector<Dim>> SliceOfContents(const Type& data, const SymbolicRange& range) {
  if (!data.contents || !range.start.is_static() || !range.count.is_static()) return std::nullopt;
  std::vector<Dim> contents(std::max<int64_t>(range.count.value(), 0));
  for (int64_t i = 0; i < std::ssize(contents); ++i)
    contents[i] = (*data.contents)[range.start.value() + i * range.step];
  return contents;
}

Result<Types> InferSlice(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(const std::optional<Shape> starts, ListOperand(context, 1));
  UF_ASSIGN_OR_RETURN(const std::optional<Shape> ends, ListOperand(context, 2));
  UF_ASSIGN_OR_RETURN(const std::optional<Shape> listed_axes, ListOperand(context, 3));
  UF_ASSIGN_OR_RETURN(const std::optional<Shape> listed_steps, ListOperand(context, 4));
  const std::optional<Extents> axes = listed_axes ? StaticExtents(*listed_axes) : std::nullopt;
  const std::optional<Extents> steps = listed_steps ? StaticExtents(*listed_steps) : std::nullopt;
  const Type& data = context.input(0);
  if (!data.shape) return Single(data.dtype);

  Shape shape = *data.shape;
  if (!starts || !ends || !axes || !steps) {
    if (!axes || axes->empty()) return Single(data.dtype, UnknownShape(context, data.rank()));
    UF_ASSIGN_OR_RETURN(const std::vector<size_t> sliced, ResolveAxes(*axes, data.rank()));
    for (const size_t axis : sliced) shape[axis] = context.new_symbol();
    return Single(data.dtype, std::move(shape));
  }
  UF_ASSIGN_OR_RETURN(const auto ranges, RangesOf(shape, *starts, *ends, *axes, *steps));
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    shape[axis] = ranges[axis] ? ranges[axis]->count : context.new_symbol();
  }
  const bool is_known_list = ranges.size() == 1 && ranges[0];
  return Single(data.dtype, std::move(shape), is_known_list ? SliceOfContents(data, *ranges[0]) : std::nullopt);
}

Result<Shape> SplitSizes(const Split& op, int64_t parts, const Dim& extent, Shape sizes) {
  if (sizes.empty()) {
    const int64_t declared = op.uneven_parts.value_or(parts);
    if (declared != parts) return InvalidModel("num_outputs is {}, but the node has {} outputs", declared, parts);
    sizes.assign(parts, op.uneven_parts ? CeilDiv(extent, parts) : FloorDiv(extent, parts));
    if (op.uneven_parts) sizes.back() = extent - sizes[0] * (parts - 1);
  }
  const Dim total = std::accumulate(sizes.begin(), sizes.end(), Dim());
  const auto is_invalid = [&](const Dim& size) {
    return size.is_static() && (size.value() < 0 || size.value() > (extent.is_static() ? extent.value() : kHuge));
  };
  if (std::ssize(sizes) != parts || std::ranges::any_of(sizes, is_invalid) ||
      (total.is_static() && extent.is_static() && total != extent)) {
    return InvalidModel("the sizes are {}, but must split an extent of {} into {} parts", sizes, extent, parts);
  }
  return sizes;
}

struct SymbolicMargins {
  Shape before;
  Shape after;
};

Result<SymbolicMargins> SpreadOverAxes(const Shape& pads, const Extents& axes, size_t rank) {
  const size_t count = axes.empty() ? rank : axes.size();
  if (pads.size() != 2 * count) return InvalidModel("pads is {}, but must have {} entries", pads, 2 * count);
  if (std::ranges::any_of(pads, [](const Dim& pad) { return pad.value() < -kHuge || pad.value() > kHuge; })) {
    return InvalidModel("pads is {}, which is beyond the size of any tensor", pads);
  }
  UF_ASSIGN_OR_RETURN(const std::vector<size_t> padded, ListedAxes(axes, count, rank));
  SymbolicMargins margins{Shape(rank), Shape(rank)};
  for (size_t i = 0; i < count; ++i) {
    margins.before[padded[i]] = pads[i];
    margins.after[padded[i]] = pads[count + i];
  }
  return margins;
}

}  // namespace

Result<Split> Split::Parse(AttributeReader& read) {
  return Split{.axis = {read.Int("axis", 0)}, .uneven_parts = read.OptionalInt("num_outputs")};
}

Result<Types> Split::Infer(const InferContext& context) const {
  UF_ASSIGN_OR_RETURN(const std::optional<Shape> listed, ListOperand(context, 1));
  const Type& data = context.input(0);
  Types parts(context.output_count(), {data.dtype, data.shape});
  if (!data.shape) return parts;
  UF_ASSIGN_OR_RETURN(const size_t at, axis.Resolve(data.rank()));
  UF_ASSIGN_OR_RETURN(const Shape sizes, listed ? SplitSizes(*this, parts.size(), data[at], *listed)
                                                : UnknownShape(context, parts.size()));
  const bool is_fixed = StaticExtents(sizes).has_value();
  Dim start = 0;
  for (size_t i = 0; i < parts.size(); ++i) {
    (*parts[i].shape)[at] = sizes[i];
    if (is_fixed) parts[i].contents = SliceOfContents(data, {start, 1, sizes[i]});
    start = start + sizes[i];
  }
  return parts;
}

Result<Pad> Pad::Parse(AttributeReader& read) {
  return Pad{read.Choice<Mode>("mode", {"constant", "reflect", "edge", "wrap"})};
}

Result<Types> Pad::Infer(const InferContext& context) const {
  UF_ASSIGN_OR_RETURN(const std::optional<Shape> pads, ListOperand(context, 1));
  UF_ASSIGN_OR_RETURN(const std::optional<Shape> listed_axes, ListOperand(context, 3));
  UF_RETURN_IF_ERROR(RequireSameDType(context, {0, 2}));
  UF_RETURN_IF_ERROR(RequireScalar(context, 2));
  const std::optional<Extents> axes = listed_axes ? StaticExtents(*listed_axes) : std::nullopt;
  const Type& data = context.input(0);
  if (!data.shape) return Single(data.dtype);
  if (!pads || !axes) return Single(data.dtype, UnknownShape(context, data.rank()));

  UF_ASSIGN_OR_RETURN(const SymbolicMargins margins, SpreadOverAxes(*pads, *axes, data.rank()));
  Shape shape = *data.shape;
  for (size_t axis = 0; axis < shape.size(); ++axis) {
    const Dim kept = shape[axis] + Min(margins.before[axis], 0) + Min(margins.after[axis], 0);
    shape[axis] = shape[axis] + margins.before[axis] + margins.after[axis];
    if (mode != Pad::Mode::kConstant && kept.is_static() && kept.value() <= 0 && shape[axis].value() > 0) {
      return InvalidModel("axis {} of {} has no elements to repeat; only mode \"constant\" can pad it", axis, data);
    }
  }
  return Single(data.dtype, std::move(shape));
}

Result<std::vector<SliceRange>> SliceRanges(ExtentsView dims, const Tensor* starts, const Tensor* ends,
                                            const Tensor* axes, const Tensor* steps) {
  UF_ASSIGN_OR_RETURN(const auto symbolic, RangesOf(ShapeOf(dims), ShapeOf(ListOf(starts)), ShapeOf(ListOf(ends)),
                                                    ListOf(axes), ListOf(steps)));
  std::vector<SliceRange> ranges;
  for (const std::optional<SymbolicRange>& range : symbolic) {
    const int64_t count = range->count.value();
    ranges.push_back({count > 0 ? range->start.value() : 0, count > 1 ? range->step : 1, count});
  }
  return ranges;
}

Result<Pad::Margins> Pad::MarginsOf(size_t rank, const Tensor& pads, const Tensor* axes) {
  UF_ASSIGN_OR_RETURN(const SymbolicMargins margins, SpreadOverAxes(ShapeOf(pads.ToInts()), ListOf(axes), rank));
  return Margins{*StaticExtents(margins.before), *StaticExtents(margins.after)};
}

Result<Tensor> Pad::FillValue(DType dtype, const Tensor* constant_value) {
  if (constant_value != nullptr) return *constant_value;
  UF_ASSIGN_OR_RETURN(Tensor zero, Tensor::Allocate(dtype, {}));
  std::fill_n(zero.mutable_data(), zero.byte_size(), std::byte{0});
  return zero;
}

namespace {

constexpr OpDef kOps[] = {
    Define<Pad>({.name = "Pad", .since_opset = 2, .min_inputs = 2, .max_inputs = 4, .value_inputs = Inputs(1, 3)}),
    {.name = "Slice",
     .min_inputs = 3,
     .max_inputs = 5,
     .traits = kPicks,
     .value_inputs = Inputs(1, 2, 3, 4),
     .infer = InferSlice},
    Define<Split>(
        {.name = "Split", .since_opset = 2, .max_inputs = 2, .max_outputs = kVariadic, .value_inputs = Inputs(1)}),
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
