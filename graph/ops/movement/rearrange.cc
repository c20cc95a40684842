#include "graph/ops/movement/rearrange.h"

#include <algorithm>
#include <numeric>

#include "graph/ops/formula.h"

namespace upflow::ops {
namespace {

Extents Reversal(size_t rank) {
  Extents axes(rank);
  std::iota(axes.rbegin(), axes.rend(), 0);
  return axes;
}

// The contents of `data`, repeated until they fill `shape`.
Types Repeated(const Type& data, Shape shape) {
  const Dim count = ProductOf(shape);
  if (!data.contents || data.contents->empty() || !count.is_static() || count.value() > kMaxTrackedElements) {
    return Single(data.dtype, std::move(shape));
  }
  std::vector<Dim> contents(std::max<int64_t>(count.value(), 0));
  for (size_t i = 0; i < contents.size(); ++i) contents[i] = (*data.contents)[i % data.contents->size()];
  return Single(data.dtype, std::move(shape), std::move(contents));
}

Result<Types> InferExpand(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireIndexList(context, 1));
  const Type& data = context.input(0);
  const std::optional<Shape> asked = ShapeOperand(context, 1);
  if (!asked || !data.shape) return Single(data.dtype);
  UF_ASSIGN_OR_RETURN(Shape shape, BroadcastShapes(*data.shape, *asked));
  return Repeated(data, std::move(shape));
}

Result<Types> InferTile(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireIndexList(context, 1));
  const Type& data = context.input(0);
  if (!data.shape) return Single(data.dtype);
  std::optional<Shape> shape = context.Contents(1);
  if (!shape) return Single(data.dtype, UnknownShape(context, data.rank()));
  if (shape->size() != data.rank()) {
    return InvalidModel("repeats is {}, but must have one entry for each axis of {}", *shape, data);
  }
  for (size_t axis = 0; axis < data.rank(); ++axis) {
    Dim& extent = (*shape)[axis];
    int64_t product = 0;
    if (extent.is_static() &&
        (extent.value() < 0 || __builtin_mul_overflow(extent.value(), data[axis].value(), &product))) {
      return InvalidModel("axis {} of {} cannot be repeated {} times", axis, data, extent);
    }
    extent = extent * data[axis];
  }
  return Repeated(data, *std::move(shape));
}

}  // namespace

Result<Transpose> Transpose::Parse(AttributeReader& read) {
  return read.Find("perm") != nullptr ? Transpose{read.Ints("perm")} : Transpose{};
}

Extents Transpose::Permutation(size_t rank) const { return perm ? *perm : Reversal(rank); }

Result<Types> Transpose::Infer(const InferContext& context) const {
  const Type& data = context.input(0);
  if (!data.shape) return Single(data.dtype);
  if (perm && !std::ranges::is_permutation(*perm, Reversal(data.rank()))) {
    return InvalidModel("perm is {}, but must name each of the {} axes once", FormatExtents(*perm), data.rank());
  }
  Shape shape;
  for (const int64_t axis : Permutation(data.rank())) shape.push_back(data[axis]);
  return Single(data.dtype, std::move(shape), data.contents);
}

Result<BlockShuffle> BlockShuffle::Parse(AttributeReader& read) {
  constexpr int64_t kLargest = 1 << 20;
  const BlockShuffle op{.to_depth = read.node().Is("SpaceToDepth"),
                        .block = read.Int("blocksize"),
                        .channel_major = read.Choice<bool>("mode", {"DCR", "CRD"})};
  if (op.block < 1 || op.block > kLargest)
    return InvalidModel("blocksize is {}, but must be 1 to {}", op.block, kLargest);
  return op;
}

BlockShuffle::Transposition BlockShuffle::Of(ExtentsView dims) const {
  if (to_depth) {
    return {{dims[0], dims[1], dims[2] / block, block, dims[3] / block, block},
            channel_major ? Extents{0, 1, 3, 5, 2, 4} : Extents{0, 3, 5, 1, 2, 4}};
  }
  const int64_t channels = dims[1] / (block * block);
  if (channel_major) return {{dims[0], channels, block, block, dims[2], dims[3]}, {0, 1, 4, 2, 5, 3}};
  return {{dims[0], block, block, channels, dims[2], dims[3]}, {0, 3, 4, 1, 5, 2}};
}

Result<Types> BlockShuffle::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 4));
  const Type& data = context.input(0);
  if (!data.shape) return Single(data.dtype, UnknownShape(context, 4));
  Shape shape = *data.shape;
  for (size_t axis = 1; axis < 4; ++axis) {
    const int64_t factor = axis == 1 ? block * block : block;
    const bool grows = (axis == 1) == to_depth;
    if (!grows && data[axis].is_static() && data[axis].value() % factor != 0) {
      return InvalidModel("axis {} of {} must be a multiple of {} for blocks of {}", axis, data, factor, block);
    }
    shape[axis] = grows ? data[axis] * factor : FloorDiv(data[axis], factor);
  }
  return Single(data.dtype, std::move(shape));
}

void BlockShuffle::Decompose(Builder& b) const {
  const Expr x = b.Input(0);
  const Expr side = b.Ints({block});
  const auto scaled = [&](const char* op, int64_t axis) {
    return b.Op(op, {b.Extent(x, axis), axis == 1 ? b.Ints({block * block}) : side});
  };
  const Expr batch = b.Extent(x, 0);
  const Expr channels = scaled(to_depth ? "Mul" : "Div", 1);
  const Expr height = scaled(to_depth ? "Div" : "Mul", 2);
  const Expr width = scaled(to_depth ? "Div" : "Mul", 3);
  const Expr view = to_depth        ? b.List({batch, b.Extent(x, 1), height, side, width, side})
                    : channel_major ? b.List({batch, channels, side, side, b.Extent(x, 2), b.Extent(x, 3)})
                                    : b.List({batch, side, side, channels, b.Extent(x, 2), b.Extent(x, 3)});
  const Expr moved = b.Transpose(ReshapedTo(b, x, view), Of(Extents(4)).perm);
  b.Output(0, ReshapedTo(b, moved, b.List({batch, channels, height, width})));
}

Result<Concat> Concat::Parse(AttributeReader& read) { return Concat{{read.Int("axis")}}; }

Result<Types> Concat::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireAllSameDType(context));
  const Type& first = context.input(0);
  if (!AllRanked(context)) return Single(first.dtype);
  UF_ASSIGN_OR_RETURN(const size_t at, axis.Resolve(first.rank()));
  Shape shape = *first.shape;
  std::optional<std::vector<Dim>> contents = first.contents;
  for (size_t input = 1; input < context.input_count(); ++input) {
    UF_RETURN_IF_ERROR(RequireRank(context, input, first.rank()));
    const Type& next = context.input(input);
    for (size_t i = 0; i < shape.size(); ++i) {
      const Result<Dim> extent = i == at ? shape[at] + next[at] : context.Unify(shape[i], next[i], "extents");
      if (!extent.ok()) {
        return InvalidModel("input {} is {}, but may differ from {} only on axis {}", input, next, first, at);
      }
      shape[i] = *extent;
    }
    if (!next.contents) contents.reset();
    if (contents) contents->insert(contents->end(), next.contents->begin(), next.contents->end());
  }
  return Single(first.dtype, std::move(shape), std::move(contents));
}

Result<Trilu> Trilu::Parse(AttributeReader& read) { return Trilu{read.Flag("upper", true)}; }

Result<Types> Trilu::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 2, kAnyRank));
  UF_RETURN_IF_ERROR(RequireDType(context, 1, DTypes(DType::kInt64)));
  UF_RETURN_IF_ERROR(RequireScalar(context, 1));
  return LikeInput(context);
}

void Trilu::Decompose(Builder& b) const {
  const Expr x = b.Input(0);
  const Expr k = b.has_input(1) ? b.Reshape(b.Input(1), {}) : b.Int(0);
  const Expr is_kept = b.Op(upper ? "GreaterOrEqual" : "LessOrEqual", {Diagonals(b, x), k});
  b.Output(0, b.Op("Where", {is_kept, x, Like(b, x, 0)}));
}

Result<ReverseSequence> ReverseSequence::Parse(AttributeReader& read) {
  const int64_t batch = read.Int("batch_axis", 1);
  const int64_t time = read.Int("time_axis", 0);
  if (std::min(batch, time) == 0 && std::max(batch, time) == 1) return ReverseSequence{time};
  return InvalidModel("batch_axis and time_axis are {} and {}, but one must be 0, the other 1", batch, time);
}

Result<Types> ReverseSequence::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 2, kAnyRank));
  UF_RETURN_IF_ERROR(RequireDType(context, 1, kIndices));
  if (context.input(0).shape) UF_RETURN_IF_ERROR(RequireShape(context, 1, {context.input(0)[batch_axis()]}));
  return LikeInput(context);
}

void ReverseSequence::Decompose(Builder& b) const {
  const Expr x = b.Input(0);
  const int64_t rank = b.RankOf(x);
  const Expr lengths = AlongAxis(b, CheckedLengths(b, b.Input(1), x, time_axis), batch_axis(), rank);
  const Expr time = AlongAxis(b, b.Positions(x, time_axis), time_axis, rank);
  const Expr mirrored = b.Op("Sub", {Plus(b, lengths, -1), time});
  const Expr source = b.Op("Where", {b.Op("Less", {time, lengths}), mirrored, time});
  b.Output(0, b.Op("GatherElements", {x, b.Op("Expand", {source, b.Op("Shape", {x})})}, {{"axis", time_axis}}));
}

namespace {

constexpr OpDef kOps[] = {
    Define<Concat>({.name = "Concat", .since_opset = 4, .max_inputs = kVariadic}),
    Define<BlockShuffle>({.name = "DepthToSpace"}),
    {.name = "Expand",
     .since_opset = 8,
     .min_inputs = 2,
     .max_inputs = 2,
     .value_inputs = Inputs(1),
     .infer = InferExpand},
    Define<ReverseSequence>({.name = "ReverseSequence", .since_opset = 10, .min_inputs = 2, .max_inputs = 2}),
    Define<BlockShuffle>({.name = "SpaceToDepth"}),
    {.name = "Tile", .since_opset = 6, .min_inputs = 2, .max_inputs = 2, .value_inputs = Inputs(1), .infer = InferTile},
    Define<Transpose>({.name = "Transpose"}),
    Define<Trilu>({.name = "Trilu", .since_opset = 14, .max_inputs = 2}),
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
