#include "backends/ascend/primitives/attention.h"

#include <cmath>

#include "backends/ascend/primitives/arithmetic.h"
#include "backends/ascend/primitives/flash_attention.h"
#include "backends/ascend/primitives/movement.h"
#include "backends/ascend/primitives/network.h"
#include "backends/ascend/program/builder.h"

namespace upflow::ascend {
namespace {

using Zeroes = ops::Attention::Zeroes;
using Stage = ops::Attention::Stage;

// Which keys each query sees, with rank 4; absent if all.
Array Visible(const ops::Attention& op, const AttentionOperands& in) {
  Builder& builder = *in.query.builder;
  Array visible = op.mask_fill ? Array{} : in.mask;
  const auto require = [&](const Array& condition) { visible = visible ? And(visible, condition) : condition; };
  const auto by_item = [](const Array& list) { return AlongAxis(Flatten(Cast(list, DType::kInt64)), 0, 4); };
  if (!op.scoring.has_window() && !in.lengths) return visible ? WithRank(visible, 4) : visible;
  const Array keys = Iota(builder, in.value.dims[2]);
  if (op.scoring.has_window()) {
    Array own = AlongAxis(Iota(builder, in.query.dims[2]), 2, 4);
    if (in.starts) own = own + by_item(in.starts);
    const Array ahead = keys - own;
    const int64_t left = op.scoring.left_window;
    const int64_t right = op.scoring.right_window;
    if (left != ops::Scoring::kUnbounded) require(LessOrEqual(Like(ahead, -left), ahead));
    if (right != ops::Scoring::kUnbounded) require(LessOrEqual(ahead, Like(ahead, right)));
  }
  if (in.lengths) require(Less(keys, by_item(in.lengths)));
  return WithRank(visible, 4);
}

Array PerQueryHead(const Array& x, int64_t heads) {
  return x.dims[1] > 1 && x.dims[1] < heads ? RepeatEach(x, 1, heads / x.dims[1]) : x;
}

Array Any(const Array& flags, int64_t axis) {
  if (flags.dims[axis] == 1) return flags;
  const Array most = Reduce(Reduction::kMax, Cast(flags, DType::kFloat32), {axis});
  return Less(Like(most, 0), most);
}

// Zeroes the keys or values that no query sees, as neither a weight of zero nor a penalty would hide a NaN.
Array WithoutUnseenRows(const Array& x, const Array& visible) {
  const Extents& dims = visible.dims;
  const Array stacked =
      dims[1] > 1 ? Reshape(visible, {dims[0], x.dims[1], dims[1] / x.dims[1] * dims[2], dims[3]}) : visible;
  return Where(SwapAxes(Any(stacked, 2), 2, 3), x, Like(x, 0));
}

// Absent if there can be none. The scores would not tell on a chip whose sums saturate.
Array EmptyRows(const Array& bias, const Array& visible) {
  Array is_open = bias ? WithRank(Less(Like(bias, -HUGE_VAL), bias), 4) : visible;
  if (bias && visible) is_open = And(is_open, visible);
  return is_open ? Not(Any(is_open, 3)) : is_open;
}

bool CanFuse(const ops::Attention& op, const AttentionOperands& in, const Array& visible) {
  const bool is_plain = !(op.mask_fill && in.mask) && op.scoring.soft_cap <= 0 && !in.sinks;
  return is_plain && HasFlashAttention(in.query, in.key, in.value, /*is_masked=*/visible || in.bias);
}

// The call has one mask for all heads, so each head becomes an item.
Array FlashAttentionByHead(FlashOperands in) {
  const Extents dims = in.query.dims;
  const auto as_items = [&](const Array& x, int64_t rows, int64_t columns) {
    return x ? Reshape(Expand(x, {dims[0], dims[1], rows, columns}), {dims[0] * dims[1], 1, rows, columns}) : x;
  };
  const int64_t keys = in.key.dims[2];
  in.query = as_items(in.query, dims[2], dims[3]);
  for (Array* x : {&in.key, &in.value}) *x = as_items(PerQueryHead(*x, dims[1]), keys, dims[3]);
  for (Array* x : {&in.shift, &in.hidden}) *x = as_items(*x, dims[2], keys);
  in.result_heads_inner = false;
  return Reshape(FlashAttention(in), dims);
}

// The fused call does not show its weights, so those that should be zero or NaN are made up for in the result.
Array Fused(const ops::Attention& op, const AttentionOperands& in, const Array& visible) {
  // It takes its softmax block by block, and a first block with nothing but -infinity spoils the row.
  constexpr int64_t kShortestKeyBlock = 128;
  const bool masks_infinities = in.bias && in.key.dims[2] > kShortestKeyBlock;
  FlashOperands flash{.query = in.query,
                      .key = visible ? WithoutUnseenRows(in.key, visible) : in.key,
                      .value = in.value,
                      .scale = op.scoring.ScaleFor(in.query.dims[3]),
                      .result_heads_inner = op.result_heads_inner,
                      .shift = in.bias,
                      .hidden = visible ? Not(visible) : visible};
  if (masks_infinities) {
    const Array is_infinite = WithRank(Equal(in.bias, Like(in.bias, -HUGE_VAL)), 4);
    flash.hidden = visible ? Or(flash.hidden, is_infinite) : is_infinite;
  }
  Array y = flash.hidden && flash.hidden.dims[1] > 1 ? FlashAttentionByHead(flash) : FlashAttention(flash);

  const bool zeroes_rows = op.zeroes == Zeroes::kEmptyRows;
  if (in.bias ? flash.hidden || zeroes_rows : visible && op.zeroes != Zeroes::kNone && in.query.dims[2] == 1) {
    y = Where(EmptyRows(in.bias, visible), Like(y, zeroes_rows ? 0 : double{NAN}), y);
  }
  if (op.zeroes != Zeroes::kAllNans) return y;
  // What weights of zero would give: zero, or NaN in a column of values that is not finite.
  const Array zeros = PerQueryHead(Reduce(Reduction::kSum, in.value * 0.0, {2}), y.dims[1]);
  return Where(Equal(y, y), y, zeros);
}

// The heads that share one of `shared` become rows of one product, so that it is read once.
Array GroupedMatMul(const Array& x, const Array& shared, bool transpose_shared) {
  const int64_t groups = shared.dims[1];
  const Array stacked = Reshape(x, {x.dims[0], groups, x.dims[1] / groups * x.dims[2], x.dims[3]});
  const Array product = MatMul(stacked, shared, {.transpose_b = transpose_shared});
  return Reshape(product, {product.dims[0], x.dims[1], x.dims[2], product.dims[3]});
}

Array Weights(Array scores, const Array& sinks, Zeroes zeroes, const Array& empty_rows) {
  const Extents dims = scores.dims;
  if (sinks) scores = Concat({scores, Expand(AlongAxis(Flatten(sinks), 1, 4), {dims[0], dims[1], dims[2], 1})}, 3);
  Array weights = Softmax(scores, 3);
  if (zeroes == Zeroes::kAllNans) weights = Where(Equal(weights, weights), weights, Like(weights, 0));
  if (empty_rows) weights = Where(empty_rows, Like(weights, 0), weights);
  return sinks ? Slice(weights, 3, 0, dims[3]) : weights;
}

AttentionResults Unfused(const ops::Attention& op, const AttentionOperands& in, const Array& visible) {
  // Scores overflow float16 easily, and the fused call does not round them either.
  const bool widens = in.query.builder->chip().has_float32_cube;
  const auto wide = [&](const Array& x) { return widens && x ? Widened(x) : x; };
  AttentionResults results;
  const auto reach = [&](Stage stage, const Array& scores) {
    if (stage == op.scores_after) results.scores = scores;
  };

  Array scores =
      GroupedMatMul(wide(in.query) * op.scoring.ScaleFor(in.query.dims[3]), wide(in.key), /*transpose_shared=*/true);
  scores = Expand(scores, BroadcastDims(scores.dims, {in.value.dims[0], 1, 1, in.value.dims[2]}));
  reach(Stage::kProduct, scores);
  if (const double cap = op.scoring.soft_cap; cap > 0) scores = Tanh(scores * (1 / cap)) * cap;
  reach(Stage::kSoftCap, scores);
  if (op.mask_fill && in.mask) scores = Where(in.mask, scores, Like(scores, double{*op.mask_fill}));
  if (in.bias) scores = scores + wide(in.bias);
  if (visible) scores = Where(visible, scores, Like(scores, -HUGE_VAL));
  reach(Stage::kMasking, scores);
  // Where floats saturate, an empty row has even weights rather than NaN.
  const bool nans_tell = op.zeroes == Zeroes::kAllNans && in.query.builder->chip().has_infinity;
  const Array empty_rows = op.zeroes == Zeroes::kNone || nans_tell ? Array{} : EmptyRows(in.bias, visible);
  const Array weights = Weights(scores, wide(in.sinks), op.zeroes, empty_rows);
  reach(Stage::kSoftmax, weights);
  results.result = Cast(GroupedMatMul(weights, wide(in.value), /*transpose_shared=*/false), in.query.dtype);
  return results;
}

}  // namespace

AttentionResults Attention(const ops::Attention& op, const AttentionOperands& operands, bool wants_scores) {
  AttentionOperands in = operands;
  const Array visible = Visible(op, in);
  if (visible) in.value = WithoutUnseenRows(in.value, visible);
  if (!wants_scores && CanFuse(op, in, visible)) return {.result = Fused(op, in, visible)};
  return Unfused(op, in, visible);
}

}  // namespace upflow::ascend
