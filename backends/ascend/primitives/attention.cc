#include "backends/ascend/primitives/attention.h"

#include <cmath>
#include <limits>

#include "backends/ascend/cann/aclnn_transformer.h"
#include "backends/ascend/primitives/arithmetic.h"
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
  const int64_t keys = in.value.dims[2];
  if (op.scoring.has_window()) {
    Array own = AlongAxis(Iota(builder, in.query.dims[2]), 2, 4);
    if (in.starts) own = own + by_item(in.starts);
    const Array ahead = Iota(builder, keys) - own;
    const int64_t left = op.scoring.left_window;
    const int64_t right = op.scoring.right_window;
    if (left != ops::Scoring::kUnbounded) require(LessOrEqual(Like(ahead, -left), ahead));
    if (right != ops::Scoring::kUnbounded) require(LessOrEqual(ahead, Like(ahead, right)));
  }
  if (in.lengths) require(Less(Iota(builder, keys), by_item(CheckedPositions(in.lengths, keys + 1))));
  return visible ? WithRank(visible, 4) : visible;
}

Array PerQueryHead(const Array& x, int64_t heads) {
  return x.dims[1] > 1 && x.dims[1] < heads ? RepeatEach(x, 1, heads / x.dims[1]) : x;
}

Array Any(const Array& flags, int64_t axis) {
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
  const Builder& builder = *in.query.builder;
  const int64_t head_size = in.query.dims[3];
  const bool is_plain = !(op.mask_fill && in.mask) && op.scoring.soft_cap <= 0 && !in.sinks;
  return is_plain && (!visible || visible.dims[1] == 1) && !builder.compiles() &&
         builder.chip().has_fused_transformer_calls && builder.Has(UF_ACLNN(PromptFlashAttentionV3)) &&
         Contains(kF16 | kBf16, in.query.dtype) && in.key.dims == in.value.dims && in.key.dims[0] == in.query.dims[0] &&
         in.key.count() > 0 && in.query.dims[1] <= 256 && in.query.dims[2] > 1 && head_size <= 512 &&
         head_size % 16 == 0;
}

Array FlashAttention(const ops::Attention& op, const AttentionOperands& in, const Array& visible) {
  constexpr int64_t kAllTokens = std::numeric_limits<int32_t>::max();  // Anything less would add a causal mask.
  constexpr int64_t kDenseMask = 0;
  constexpr int64_t kHighPrecision = 0;
  constexpr int64_t kHighPrecisionWithEmptyRows = 2;
  Builder& builder = *in.query.builder;
  const Extents& dims = in.query.dims;
  const auto laid_out = [&](const Array& x) { return op.result_heads_inner ? SwapAxes(x, 1, 2) : x; };
  const auto spread = [&](const Array& x, int64_t heads) {
    return Contiguous(Expand(x, {x.dims[0], heads, dims[2], in.key.dims[2]}));
  };
  const Array none;
  const Array y = builder.Temporary(in.query.dtype, laid_out(in.query).dims);
  builder.Call(UF_ACLNN(PromptFlashAttentionV3),
               {Contiguous(laid_out(in.query)),
                Contiguous(laid_out(visible ? WithoutUnseenRows(in.key, visible) : in.key)),
                Contiguous(laid_out(in.value)),
                in.bias ? spread(WithRank(in.bias, 4), dims[1]) : none,
                visible ? spread(Not(visible), 1) : none,
                none,
                none,
                none,
                none,
                none,
                none,
                none,
                dims[1],
                op.scoring.ScaleFor(dims[3]),
                kAllTokens,
                kAllTokens,
                op.result_heads_inner ? "BSND" : "BNSD",
                in.key.dims[1],
                kDenseMask,
                visible ? kHighPrecisionWithEmptyRows : kHighPrecision,
                Out{y}});
  return laid_out(y);
}

// The fused call does not show its weights, so those that should be zero are made up for in the result.
Array Fused(const ops::Attention& op, const AttentionOperands& in, const Array& visible) {
  Array y = FlashAttention(op, in, visible);
  if (op.zeroes == Zeroes::kAllNans) {
    // What weights of zero would give: zero, or NaN in a column of values that is not finite.
    const Array zeros = PerQueryHead(Reduce(Reduction::kSum, in.value * 0.0, {2}), y.dims[1]);
    return Where(Equal(y, y), y, zeros);
  }
  if (op.zeroes == Zeroes::kNone || !in.bias) return y;
  return Where(EmptyRows(in.bias, visible), Like(y, 0), y);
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
  const int64_t heads = in.query.dims[1];
  AttentionResults results;
  const auto reach = [&](Stage stage, const Array& scores) {
    if (stage == op.scores_after) results.scores = scores;
  };

  Array scores = MatMul(wide(in.query) * op.scoring.ScaleFor(in.query.dims[3]), PerQueryHead(wide(in.key), heads),
                        {.transpose_b = true});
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
  results.result = Cast(MatMul(weights, PerQueryHead(wide(in.value), heads)), in.query.dtype);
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
