// Ascend IR operators that move data.

#include <algorithm>

#include "backends/ascend/emulator/aclop/operation.h"
#include "backends/ascend/emulator/math/indexing.h"
#include "backends/ascend/emulator/math/movement.h"

namespace upflow::emulator {
namespace {

Value GatherV2(Operation& op) {
  UF_EMU_REQUIRE(op.Int("batch_dims", 0) == 0 && !op.Bool("is_preprocessed", false),
                 "the emulator has no batch_dims or is_preprocessed");
  return GatherSlices(op[0], op.ConstantScalar(2), op[1], op.Bool("negative_index_support", false));
}

Value TransposeTo(Operation& op) {
  const Dims order = op.Constant(1);
  UF_EMU_REQUIRE(order.empty() || std::ranges::min(order) >= 0, "perm {} has a negative entry", Show(order));
  return Permute(op[0], order);
}

Value ConcatD(Operation& op) {
  const int64_t count = op.Int("N", 1);
  UF_EMU_REQUIRE(count >= 2 && count == std::ssize(op.inputs), "N is {}, but must be the number of inputs, at least 2",
                 count);
  std::vector<Value> parts(count);
  for (int64_t i = 0; i < count; ++i) parts[i] = op[i];
  return Concat(parts, op.Int("concat_dim"));
}

Value SplitV(Operation& op) {
  const Dims sizes = op.Constant(1);
  const int64_t axis = op.ConstantScalar(2);
  UF_EMU_REQUIRE(!sizes.empty() && std::ssize(sizes) == op.Int("num_split") && std::ranges::min(sizes) > 0,
                 "size_splits {} must be num_split positive values", Show(sizes));
  int64_t start = sizes[0];
  for (size_t i = 1; i < sizes.size(); start += sizes[i++])
    op.later_outputs.push_back(Slice(op[0], axis, start, start + sizes[i]));
  UF_EMU_REQUIRE(start == op[0].dim(axis), "size_splits {} do not add up to axis {} of {}", Show(sizes), axis, op[0]);
  return Slice(op[0], axis, 0, sizes[0]);
}

Value SliceBySize(Operation& op) {
  const Dims offsets = op.Constant(1);
  const Dims sizes = op.Constant(2);
  Value x = op[0];
  UF_EMU_REQUIRE(std::ssize(offsets) == x.rank() && sizes.size() == offsets.size(),
                 "offsets and size need one value per axis");
  for (int64_t axis = 0; axis < std::ssize(sizes); ++axis) {
    const int64_t end = sizes[axis] == -1 ? x.dim(axis) : offsets[axis] + sizes[axis];
    UF_EMU_REQUIRE(offsets[axis] >= 0 && offsets[axis] <= end && end <= x.dim(axis), "the slice leaves axis {} of {}",
                   axis, op[0]);
    x = Slice(x, axis, offsets[axis], end);
  }
  return x;
}

Value StridedSlice(Operation& op) {
  const Dims begins = op.Constant(1);
  const Dims ends = op.Constant(2);
  const Dims steps = op.Constant(3);
  const int64_t begin_mask = op.Int("begin_mask", 0);
  const int64_t end_mask = op.Int("end_mask", 0);
  UF_EMU_REQUIRE((op.Int("ellipsis_mask", 0) | op.Int("new_axis_mask", 0) | op.Int("shrink_axis_mask", 0)) == 0,
                 "the emulator has only begin_mask and end_mask");
  Value x = op[0];
  UF_EMU_REQUIRE(std::ssize(steps) == x.rank() && begins.size() == steps.size() && ends.size() == steps.size(),
                 "begin, end and strides need one value per axis");
  for (int64_t axis = 0; axis < std::ssize(steps); ++axis) {
    const int64_t far = (x.dim(axis) + 1) * (steps[axis] > 0 ? 1 : -1);
    x = Slice(x, axis, (begin_mask >> axis & 1) != 0 ? -far : begins[axis],
              (end_mask >> axis & 1) != 0 ? far : ends[axis], steps[axis]);
  }
  return x;
}

Value PadV3(Operation& op) {
  const Dims pads = op.Constant(1);
  const std::string name = op.String("mode", "constant");
  const bool in_pairs = op.Bool("paddings_contiguous", true);
  const Value fill = op.Optional(2) ? op.Like(2) : Whole(0);
  Value x = op[0];
  const int64_t rank = x.rank();
  UF_EMU_REQUIRE(std::ssize(pads) == 2 * rank, "paddings {} needs two values per axis of {}", Show(pads), x);
  UF_EMU_REQUIRE(name == "constant" || ((name == "reflect" || name == "edge") && x.type() != ACL_BF16),
                 "mode {} does not exist for {}", name, x);
  PadMode mode = PadMode::kConstant;
  if (name != "constant") mode = name == "edge" ? PadMode::kEdge : PadMode::kReflect;
  for (int64_t axis = 0; axis < rank; ++axis) {
    x = Pad(x, axis, pads[in_pairs ? 2 * axis : axis], pads[in_pairs ? 2 * axis + 1 : rank + axis], mode, fill);
  }
  return x;
}

Value Rearrange(Operation& op, bool to_space) {
  UF_RETURN_IF_ERROR(RequireNchw(op, "NHWC"));
  const int64_t block = op.Int("block_size");
  UF_EMU_REQUIRE(block >= 2, "block_size is {}, but must be at least 2", block);
  const Value x = op[0];
  const int64_t n = x.dim(0), c = x.dim(1), h = x.dim(2), w = x.dim(3);
  if (!to_space) {
    const Value blocks = Permute(Reshape(x, {n, c, h / block, block, w / block, block}), {0, 3, 5, 1, 2, 4});
    return Reshape(blocks, {n, c * block * block, h / block, w / block});
  }
  const std::string mode = op.String("mode", "DCR");
  UF_EMU_REQUIRE(mode == "DCR" || mode == "CRD", "mode is {}, not DCR or CRD", mode);
  const int64_t depth = c / (block * block);
  const Value blocks = mode == "DCR" ? Permute(Reshape(x, {n, block, block, depth, h, w}), {0, 3, 4, 1, 5, 2})
                                     : Permute(Reshape(x, {n, depth, block, block, h, w}), {0, 1, 4, 2, 5, 3});
  return Reshape(blocks, {n, depth, h * block, w * block});
}

Value ReverseSequence(Operation& op) {
  const Value x = op[0];
  UF_ASSIGN_OR_RETURN(const int64_t time_axis, ResolveAxis(op.Int("seq_dim"), x));
  UF_ASSIGN_OR_RETURN(const int64_t batch_axis, ResolveAxis(op.Int("batch_dim", 0), x));
  UF_RETURN_IF_ERROR(RequireType("seq_lengths", op[1], kIndices));
  UF_EMU_REQUIRE(time_axis != batch_axis && op[1].dims() == Dims{x.dim(batch_axis)},
                 "the two axes must differ, and seq_lengths hold one value per batch");
  const Value times = OnAxis(Iota(x.dim(time_axis)), time_axis, x.rank());
  const Value lengths = OnAxis(op[1], batch_axis, x.rank());
  const Value sources = Select(Compare(kLess, times, lengths), lengths - times - Whole(1), times);
  return GatherElements(x, time_axis, Broadcast(sources, x.dims()), /*allow_negative=*/false);
}

constexpr IrOperator kOperators[] = {
    {"Identity", kAllTypes, [](Operation& op) { return op[0]; }},
    {"Transpose", kAllTypes, TransposeTo},
    {"GatherV2", kAllTypes, GatherV2},
    {"GatherElements", kAllTypes,
     [](Operation& op) { return GatherElements(op[0], op.Int("dim", 0), op[1], /*allow_negative=*/false); }},
    {"ConcatD", kNonBool - "f64", ConcatD},
    {"SplitV", kAllTypes, SplitV},
    {"Slice", kNonBool, SliceBySize},
    {"StridedSlice", kAllTypes, StridedSlice},
    {"PadV3", kAllTypes, PadV3},
    {"BroadcastTo", kAllTypes, [](Operation& op) { return Broadcast(op[0], op.Constant(1)); }},
    {"Tile", kAllTypes, [](Operation& op) { return Tile(op[0], op.Constant(1)); }},
    {"Fill", kAllTypes, [](Operation& op) { return Broadcast(Reshape(op[1], {}), op.Constant(0)); }, 1},
    {"DepthToSpace", kNonBool, [](Operation& op) { return Rearrange(op, /*to_space=*/true); }},
    {"SpaceToDepth", kNonBool, [](Operation& op) { return Rearrange(op, /*to_space=*/false); }},
    {"ReverseSequence", kStandard + "u16" - "bf16", ReverseSequence},
};

}  // namespace

std::span<const IrOperator> DataOperators() { return kOperators; }

}  // namespace upflow::emulator
