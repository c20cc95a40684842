#include <algorithm>

#include "backends/ascend/operators/operator.h"
#include "graph/base/checked_allocator.h"
#include "graph/ops/axes.h"
#include "graph/ops/rearrange.h"
#include "graph/ops/slice.h"

namespace upflow::ascend {
namespace {

Result<Array> Identity(const Op& op) { return op[0]; }

Result<Array> Dropout(const Op& op) {
  const bool may_train = op[2] && (op.known(2) == nullptr || op.known(2)->IntAt(0) != 0);
  if (may_train) return Unsupported("training mode needs random numbers");
  if (op.wants(1)) op.Set(1, Full(op.builder(), op.dtype(1), op.dims(1), 1));
  return op[0];
}

Result<Array> Transpose(const Op& op) {
  UF_ASSIGN_OR_RETURN(const auto transpose, ops::Transpose::Parse(op.attributes(), op[0].rank()));
  return Permute(op[0], transpose.perm);
}

Result<Array> BlockShuffle(const Op& op) {
  UF_ASSIGN_OR_RETURN(const auto shuffle, ops::BlockShuffle::Parse(op.node(), op[0].dims));
  return Permute(Reshape(op[0], shuffle.view), shuffle.perm);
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
  UF_ASSIGN_OR_RETURN(const auto slice,
                      ops::Slice::Parse(op.node(), op[0].dims, op.known(1), op.known(2), op.known(3), op.known(4)));
  return Slice(op[0], slice.ranges);
}

Result<Array> Split(const Op& op) {
  UF_ASSIGN_OR_RETURN(const auto split, ops::Split::Parse(op.node(), op[0].dims, op.known(1)));
  int64_t start = 0;
  for (size_t output = 0; output < split.sizes.size(); ++output) {
    op.Set(output, Slice(op[0], split.axis, start, split.sizes[output]));
    start += split.sizes[output];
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

Result<Array> PadOp(const Op& op) {
  Array x = op[0];
  UF_ASSIGN_OR_RETURN(const auto pad, ops::Pad::Parse(op.node(), x.rank(), op.known(1), op.known(3)));
  if (pad.mode == ops::Pad::Mode::kConstant) {
    UF_ASSIGN_OR_RETURN(const Tensor fill, ops::Pad::FillValue(op.node(), x.dtype, op.known(2)));
    return Pad(x, pad.before, pad.after, NumberAt(fill));
  }
  // CANN's own calls for these modes pad only trailing axes, and by less than their length.
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (pad.before[axis] == 0 && pad.after[axis] == 0) continue;
    const int64_t first = std::max<int64_t>(-pad.before[axis], 0);
    const int64_t kept = x.dims[axis] - first + std::min<int64_t>(pad.after[axis], 0);
    if (kept <= 0) return InvalidArgument("nothing is left of axis {} to pad it with", axis);
    CheckedVector<int64_t> sources(op.dims()[axis]);
    for (int64_t i = 0; i < std::ssize(sources); ++i) {
      sources[i] = first + Folded(pad.mode, i - pad.before[axis] - first, kept);
    }
    x = Take(x, axis, op.builder().Indices(sources));
  }
  return x;
}

Result<Array> CenterCropPad(const Op& op) {
  Extents before;
  Extents after;
  for (int64_t axis = 0; axis < op[0].rank(); ++axis) {
    const int64_t growth = op.dims()[axis] - op[0].dims[axis];
    before.push_back(growth / 2);
    after.push_back(growth - growth / 2);
  }
  return Pad(op[0], before, after, 0);
}

Result<Array> ConstantOfShape(const Op& op) {
  if (!op.attributes().Has("value")) return Full(op.builder(), op.dtype(), op.dims(), 0);
  UF_ASSIGN_OR_RETURN(const Tensor value, op.attributes().TensorValue("value"));
  return Full(op.builder(), op.dtype(), op.dims(), NumberAt(value));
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

// For each element of a matrix, its column minus its row.
Array Diagonals(Builder& builder, int64_t rows, int64_t columns) {
  return Iota(builder, columns) - Reshape(Iota(builder, rows), {rows, 1});
}

Result<Array> EyeLike(const Op& op) {
  const Array diagonals = Diagonals(op.builder(), op.dims()[0], op.dims()[1]);
  return Equal(diagonals, Like(diagonals, op.Int("k", 0)));
}

// With k on the device, so that no run waits for it.
Result<Array> Trilu(const Op& op) {
  const Array x = op[0];
  const Array diagonals = Diagonals(op.builder(), x.dims[x.rank() - 2], x.dims.back());
  const Array k = op[1] ? Reshape(op[1], {}) : Like(diagonals, 0);
  return Where(op.Int("upper", 1) != 0 ? LessOrEqual(k, diagonals) : LessOrEqual(diagonals, k), x, Like(x, 0));
}

constexpr Operator kOperators[] = {
    {"Identity", Identity},
    {.name = "Dropout", .lower = Dropout, .peeked_inputs = Inputs(2)},
    {"Transpose", Transpose},
    {"DepthToSpace", BlockShuffle},
    {"SpaceToDepth", BlockShuffle},
    {"Expand", [](const Op& op) -> Result<Array> { return Expand(op[0], op.dims()); }},
    {"Tile", Tile},
    {"Slice", SliceOp},
    {"Split", Split},
    {"Concat", [](const Op& op) -> Result<Array> { return Concat(op.inputs(), op.Axis(1)); }},
    {.name = "Pad", .lower = PadOp, .host_inputs = Inputs(2)},
    {"CenterCropPad", CenterCropPad},
    {"ConstantOfShape", ConstantOfShape},
    {"Range", Range},
    {"EyeLike", EyeLike},
    {"Trilu", Trilu},
};

}  // namespace

std::span<const Operator> MovementOperators() { return kOperators; }

}  // namespace upflow::ascend
