#include "graph/ops/quantized/gather.h"

#include <numeric>
#include <utility>
#include <vector>

#include "graph/ops/definition.h"

namespace upflow::ops {
namespace {

using enum QuantizedGather::Input;

// Checks the parameters of a table of known rank, and gives its shape in numbers rather than in bytes.
Result<Shape> UnpackedShape(const QuantizedGather& op, const InferContext& context) {
  Shape table = *context.input(kTable).shape;
  if (op.block_size == 0) return table;
  UF_ASSIGN_OR_RETURN(const size_t axis, ResolveAxis(op.axis, table.size()));
  UF_ASSIGN_OR_RETURN(const size_t block_axis, ResolveAxis(op.block_axis, table.size()));
  const int64_t per_byte = op.bits == 0 ? 1 : 8 / op.bits;
  if (per_byte > 1 && (block_axis + 1 != table.size() || axis == block_axis || !table.back().is_static())) {
    return Unsupported(
        "a packed table must be quantised along a last axis of fixed extent, and gathered along another");
  }
  table[block_axis] = table[block_axis] * per_byte;
  Shape blocks = table;
  blocks[block_axis] = CeilDiv(table[block_axis], op.block_size);
  UF_RETURN_IF_ERROR(RequireShape(context, kScales, blocks));
  blocks[block_axis] = CeilDiv(blocks[block_axis], per_byte);
  UF_RETURN_IF_ERROR(RequireShape(context, kZeroPoints, blocks));
  return table;
}

Expr PickAndConvert(const QuantizedGather& op, Builder& b, Expr indices) {
  const auto pick = [&](size_t input, Expr at) {
    return b.has_input(input) ? b.Op("Gather", {b.Input(input), at}, {{"axis", op.axis}}) : Expr();
  };
  Expr slices = pick(kTable, indices);
  if (op.block_size == 0) return b.Op("DequantizeLinear", {slices, b.Input(kScales), b.Input(kZeroPoints)});

  const int64_t rank = b.RankOf(b.Input(kTable));
  const int64_t axis = (op.axis + rank) % rank;
  const int64_t block_axis = (op.block_axis + rank) % rank;
  const Expr middle = op.bits == 0 || b.has_input(kZeroPoints) ? Expr() : b.Int(int64_t{1} << (op.bits - 1));
  if (axis == block_axis) {
    const Expr extent = b.Reshape(b.Extent(b.Input(kTable), axis), {});
    const Expr blocks = b.Op("Div", {b.Op("Mod", {b.Cast(indices, DType::kInt64), extent}), b.Int(op.block_size)});
    const auto real = [&](Expr x) { return b.Cast(x, DType::kFloat32); };
    const Expr zero_points = middle ? middle : pick(kZeroPoints, blocks);
    const Expr centered = zero_points ? b.Op("Sub", {real(slices), real(zero_points)}) : real(slices);
    return b.Cast(b.Op("Mul", {centered, real(pick(kScales, blocks))}), b.dtype(b.Input(kScales)));
  }

  const Expr scales = pick(kScales, indices);
  Expr zero_points = pick(kZeroPoints, indices);
  if (op.bits == 2 || op.bits == 4) {
    const int64_t width = b.FixedExtent(slices, -1) * 8 / op.bits;
    slices = UnpackFields(b, slices, op.bits, width);
    if (zero_points) zero_points = UnpackFields(b, zero_points, op.bits, (width + op.block_size - 1) / op.block_size);
  }
  if (middle) zero_points = b.Op("Expand", {b.Cast(middle, DType::kUint8), b.Op("Shape", {scales})});
  const int64_t moved_axis = block_axis < axis ? block_axis : block_axis + b.RankOf(indices) - 1;
  return b.Op("DequantizeLinear", {slices, scales, zero_points}, {{"axis", moved_axis}, {"block_size", op.block_size}});
}

}  // namespace

Result<QuantizedGather> QuantizedGather::Parse(AttributeReader& read) {
  const QuantizedGather op{.axis = read.Int("axis", 0),
                           .block_size = read.Has("block_size") ? read.Count("block_size") : 0,
                           .block_axis = read.Int("block_axis", -1),
                           .bits = read.Int("bits", 0),
                           .zero_outside = read.Flag("zero_outside")};
  if (op.bits == 0 || (op.block_size > 0 && (op.bits == 2 || op.bits == 4 || op.bits == 8))) return op;
  return Unsupported("bits is {}, but must be 2, 4 or 8, and needs a block size", op.bits);
}

Result<Types> QuantizedGather::Infer(const InferContext& context) const {
  if (!context.has_input(kPositions)) return InvalidModel("the indices are missing, but are required");
  UF_RETURN_IF_ERROR(
      RequireSameDType(context, {kTable, kZeroPoints}, bits == 0 ? kQuantizedTypes : DTypes(DType::kUint8)));
  UF_RETURN_IF_ERROR(RequireDType(context, kScales, kScaleTypes));
  UF_RETURN_IF_ERROR(RequireDType(context, kPositions, kIndices));
  if (block_size == 0) {
    UF_RETURN_IF_ERROR(RequireScalar(context, kScales));
    UF_RETURN_IF_ERROR(RequireScalar(context, kZeroPoints));
  }
  const DType dtype = context.input(kScales).dtype;
  if (!AllRanked(context)) return Single(dtype);
  UF_ASSIGN_OR_RETURN(Shape shape, UnpackedShape(*this, context));
  UF_ASSIGN_OR_RETURN(const size_t at, ResolveAxis(axis, shape.size()));
  const Shape& picks = *context.input(kPositions).shape;
  shape.insert(shape.erase(shape.begin() + at), picks.begin(), picks.end());
  return Single(dtype, std::move(shape));
}

void QuantizedGather::Decompose(Builder& b) const {
  if (!zero_outside) {
    b.Output(0, PickAndConvert(*this, b, b.Input(kPositions)));
    return;
  }
  const Expr indices = b.Cast(b.Input(kPositions), DType::kInt64);
  const Expr extent = b.Reshape(b.Extent(b.Input(kTable), axis), {});
  const Expr nearest = b.Op("Clip", {indices, b.Op("Neg", {extent}), b.Op("Sub", {extent, b.Int(1)})});
  const Expr slices = PickAndConvert(*this, b, nearest);
  const int64_t rank = b.RankOf(b.Input(kTable));
  std::vector<int64_t> slice_axes(rank - 1 - (axis + rank) % rank);
  std::iota(slice_axes.begin(), slice_axes.end(), b.RankOf(indices));
  Expr is_inside = b.Op("Equal", {indices, nearest});
  if (!slice_axes.empty()) is_inside = b.Op("Unsqueeze", {is_inside, b.Ints(slice_axes)});
  b.Output(0, b.Op("Where", {is_inside, slices, b.Real(0, b.dtype(slices))}));
}

namespace {

constexpr OpDef kOps[] = {Define<QuantizedGather>(
    {.name = QuantizedGather::kName, .domain = kUpflowDomain, .min_inputs = 2, .max_inputs = 4, .traits = kPicks})};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
