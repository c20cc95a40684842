#include "graph/ops/rearrange.h"

#include <algorithm>
#include <numeric>

#include "graph/ops/families.h"
#include "graph/ops/rule.h"

namespace upflow::ops {
namespace {

Result<int64_t> BlockSize(const Attributes& attributes) {
  constexpr int64_t kLargest = 1 << 20;
  UF_ASSIGN_OR_RETURN(const int64_t size, attributes.Int("blocksize"));
  if (size < 1 || size > kLargest) return InvalidModel("blocksize is {}, but must be 1 to {}", size, kLargest);
  return size;
}

Result<bool> IsChannelMajor(const Attributes& attributes) {
  UF_ASSIGN_OR_RETURN(const size_t mode, ChoiceAttribute(attributes, "mode", {"DCR", "CRD"}));
  return mode == 1;
}

}  // namespace

Result<Transpose> Transpose::Parse(const Attributes& attributes, size_t rank) {
  std::vector<int64_t> reversed(rank);
  std::iota(reversed.rbegin(), reversed.rend(), 0);
  if (!attributes.Has("perm")) return Transpose{reversed};
  UF_ASSIGN_OR_RETURN(std::vector<int64_t> perm, attributes.Ints("perm"));
  if (!std::ranges::is_permutation(perm, reversed)) {
    return InvalidModel("perm is {}, but must name each of the {} axes once", FormatExtents(perm), rank);
  }
  return Transpose{std::move(perm)};
}

Result<BlockShuffle> BlockShuffle::Parse(const Node& node, ExtentsView dims) {
  UF_ASSIGN_OR_RETURN(const int64_t block, BlockSize(node.attributes));
  UF_ASSIGN_OR_RETURN(const bool channel_major, IsChannelMajor(node.attributes));
  if (node.op == "SpaceToDepth") {
    return BlockShuffle{{dims[0], dims[1], dims[2] / block, block, dims[3] / block, block},
                        channel_major ? Extents{0, 1, 3, 5, 2, 4} : Extents{0, 3, 5, 1, 2, 4}};
  }
  const int64_t channels = dims[1] / (block * block);
  if (channel_major) return BlockShuffle{{dims[0], channels, block, block, dims[2], dims[3]}, {0, 1, 4, 2, 5, 3}};
  return BlockShuffle{{dims[0], block, block, channels, dims[2], dims[3]}, {0, 3, 4, 1, 5, 2}};
}

namespace {

Result<Types> InferTranspose(const InferContext& context) {
  const Type& data = context.input(0);
  if (!data.shape) return Single(data.dtype);
  UF_ASSIGN_OR_RETURN(const Transpose op, Transpose::Parse(context.attributes(), data.rank()));
  Shape shape;
  for (const int64_t axis : op.perm) shape.push_back(data[axis]);
  return Single(data.dtype, std::move(shape), data.contents);
}

Result<Types> InferBlockShuffle(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 4));
  UF_RETURN_IF_ERROR(IsChannelMajor(context.attributes()).status());
  UF_ASSIGN_OR_RETURN(const int64_t block, BlockSize(context.attributes()));
  const Type& data = context.input(0);
  if (!data.shape) return Single(data.dtype, UnknownShape(context, 4));
  const bool to_depth = context.node.op == "SpaceToDepth";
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

Result<Types> InferConcat(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireAllSameDType(context));
  const Type& first = context.input(0);
  if (!AllRanked(context)) return Single(first.dtype);
  UF_ASSIGN_OR_RETURN(const size_t at, AxisAttribute(context.attributes(), first.rank(), std::nullopt));
  Shape shape = *first.shape;
  std::optional<std::vector<Dim>> contents = first.contents;
  for (size_t input = 1; input < context.input_count(); ++input) {
    UF_RETURN_IF_ERROR(RequireRank(context, input, first.rank()));
    const Type& next = context.input(input);
    for (size_t axis = 0; axis < shape.size(); ++axis) {
      const Result<Dim> extent = axis == at ? shape[at] + next[at] : context.Unify(shape[axis], next[axis], "extents");
      if (!extent.ok()) {
        return InvalidModel("input {} is {}, but may differ from {} only on axis {}", input, next, first, at);
      }
      shape[axis] = *extent;
    }
    if (!next.contents) contents.reset();
    if (contents) contents->insert(contents->end(), next.contents->begin(), next.contents->end());
  }
  return Single(first.dtype, std::move(shape), std::move(contents));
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

Result<Types> InferTrilu(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 2, kAnyRank));
  UF_RETURN_IF_ERROR(RequireDType(context, 1, DTypes(DType::kInt64)));
  UF_RETURN_IF_ERROR(RequireScalar(context, 1));
  return LikeInput(context);
}

Result<Types> InferReverseSequence(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 2, kAnyRank));
  UF_RETURN_IF_ERROR(RequireDType(context, 1, kIndices));
  UF_ASSIGN_OR_RETURN(const int64_t batch_axis, context.attributes().Int("batch_axis", 1));
  UF_ASSIGN_OR_RETURN(const int64_t time_axis, context.attributes().Int("time_axis", 0));
  if (std::min(batch_axis, time_axis) != 0 || std::max(batch_axis, time_axis) != 1) {
    return InvalidModel("batch_axis and time_axis are {} and {}, but one must be 0, the other 1", batch_axis,
                        time_axis);
  }
  if (context.input(0).shape) UF_RETURN_IF_ERROR(RequireShape(context, 1, {context.input(0)[batch_axis]}));
  return LikeInput(context);
}

constexpr OpDef kOps[] = {
    {.name = "Concat", .since_opset = 4, .max_inputs = kVariadic, .infer = InferConcat},
    {.name = "DepthToSpace", .infer = InferBlockShuffle},
    {.name = "Expand",
     .since_opset = 8,
     .min_inputs = 2,
     .max_inputs = 2,
     .value_inputs = Inputs(1),
     .infer = InferExpand},
    {.name = "ReverseSequence", .since_opset = 10, .min_inputs = 2, .max_inputs = 2, .infer = InferReverseSequence},
    {.name = "SpaceToDepth", .infer = InferBlockShuffle},
    {.name = "Tile", .since_opset = 6, .min_inputs = 2, .max_inputs = 2, .value_inputs = Inputs(1), .infer = InferTile},
    {.name = "Transpose", .infer = InferTranspose},
    {.name = "Trilu", .since_opset = 14, .max_inputs = 2, .infer = InferTrilu},
};

}  // namespace

std::span<const OpDef> RearrangeOps() { return kOps; }

}  // namespace upflow::ops
