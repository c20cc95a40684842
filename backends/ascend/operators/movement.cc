#include <algorithm>

#include "backends/ascend/operators/operator.h"
#include "graph/base/checked_allocator.h"
#include "graph/ops/axes.h"
#include "graph/ops/movement/rearrange.h"
#include "graph/ops/movement/slice.h"
#include "graph/ops/shape/generator.h"

namespace upflow::ascend {
namespace {

Result<Array> Identity(const Op& op) { return op[0]; }

Result<Array> Dropout(const Op& op) {
  const bool may_train = op[2] && (op.known(2) == nullptr || op.known(2)->IntAt(0) != 0);
  if (may_train) return Unsupported("training mode needs random numbers");
  if (op.wants(1)) op.Set(1, Full(op.builder(), op.dtype(1), op.dims(1), 1));
  return op[0];
}

Result<Array> Transpose(const ops::Transpose& transpose, const Op& op) {
  return Permute(op[0], transpose.Permutation(op[0].rank()));
}

Result<Array> Tile(const Op& op) {
  Array x = op[0];
  for (int64_t axis = x.rank() - 1; axis >= 0; --axis) {
    const auto [outer, extent, inner] = ops::SplitAt(x.dims, axis);
    Extents dims = x.dims;
    dims[axis] = op.dims()[axis];
    x = Reshape(RepeatEach(Reshape(x, {outer, extent * inner}), 0, dims[axis] / extent), dims);
  }
  return x;
}

Result<Array> SliceOp(const Op& op) {
  UF_ASSIGN_OR_RETURN(const auto ranges,
                      ops::SliceRanges(op[0].dims, op.known(1), op.known(2), op.known(3), op.known(4)));
  return Slice(op[0], ranges);
}

Result<Array> ConcatOp(const ops::Concat& concat, const Op& op) {
  return Concat(op.inputs(), concat.axis.In(op[0].rank()));
}

Result<Array> Split(const ops::Split& split, const Op& op) {
  const size_t axis = split.axis.In(op[0].rank());
  int64_t start = 0;
  for (size_t output = 0; output < op.node().outputs.size(); ++output) {
    op.Set(output, Slice(op[0], axis, start, op.dims(output)[axis]));
    start += op.dims(output)[axis];
  }
  return Array{};
}

// Which element of an axis of `extent` a position outside it repeats.
int64_t Folded(ops::Pad::Mode mode, int64_t position, int64_t extent) {
  if (mode == ops::Pad::Mode::kEdge || extent == 1) return std::clamp<int64_t>(position, 0, extent - 1);
  const int64_t period = mode == ops::Pad::Mode::kWrap ? extent : 2 * (extent - 1);
  const int64_t phase = (position % period + period) % period;
  return phase < extent ? phase : period - phase;
}

Result<Array> PadOp(const ops::Pad& pad, const Op& op) {
  Array x = op[0];
  UF_ASSIGN_OR_RETURN(const auto margins, ops::Pad::MarginsOf(x.rank(), *op.known(1), op.known(3)));
  if (pad.mode == ops::Pad::Mode::kConstant) {
    UF_ASSIGN_OR_RETURN(const Tensor fill, ops::Pad::FillValue(x.dtype, op.known(2)));
    return Pad(x, margins.before, margins.after, NumberAt(fill));
  }
  // CANN's own calls for these modes pad only trailing axes, and by less than their length.
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (margins.before[axis] == 0 && margins.after[axis] == 0) continue;
    const int64_t first = std::max<int64_t>(-margins.before[axis], 0);
    const int64_t kept = x.dims[axis] - first + std::min<int64_t>(margins.after[axis], 0);
    if (kept <= 0) return InvalidArgument("nothing is left of axis {} to pad it with", axis);
    CheckedVector<int64_t> sources(op.dims()[axis]);
    for (int64_t i = 0; i < std::ssize(sources); ++i) {
      sources[i] = first + Folded(pad.mode, i - margins.before[axis] - first, kept);
    }
    x = Take(x, axis, op.builder().Indices(sources));
  }
  return x;
}

Result<Array> ConstantOfShape(const ops::ConstantOfShape& fill, const Op& op) {
  return Full(op.builder(), op.dtype(), op.dims(), NumberAt(fill.value));
}

// The count is ONNX's: aclnnArange would work out its own from floats.
Result<Array> Range(const Op& op) {
  const Array steps = Iota(op.builder(), op.dims()[0]);
  if (IsFloat(op.dtype())) {
    const DType wide = op.dtype() == DType::kFloat64 ? DType::kFloat64 : DType::kFloat32;
    return Cast(steps, wide) * op.known(2)->DoubleAt(0) + op.known(0)->DoubleAt(0);
  }
  const int64_t start = op.known(0)->IntAt(0);
  const int64_t delta = op.known(2)->IntAt(0);
  const Array scaled = delta == 1 ? steps : steps * Like(steps, delta);
  return start == 0 ? scaled : scaled + Like(steps, start);
}

constexpr Operator kOperators[] = {
    {"Identity", Identity},
    {.name = "Dropout", .lower = Dropout, .peeked_inputs = Inputs(2)},
    {"Transpose", Parsed<Transpose>},
    {"Expand", [](const Op& op) -> Result<Array> { return Expand(op[0], op.dims()); }},
    {"Tile", Tile},
    {"Slice", SliceOp},
    {"Split", Parsed<Split>},
    {"Concat", Parsed<ConcatOp>},
    {.name = "Pad", .lower = Parsed<PadOp>, .host_inputs = Inputs(2)},
    {"ConstantOfShape", Parsed<ConstantOfShape>},
    {"Range", Range},
};

}  // namespace

std::span<const Operator> MovementOperators() { return kOperators; }

}  // namespace upflow::ascend
