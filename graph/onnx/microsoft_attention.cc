// ONNX Runtime's attention operators with one head of keys for each head. Shapes are named as in
// graph/ops/attention/heads.h.

#include <algorithm>
#include <cmath>
#include <utility>

#include "graph/onnx/body_writer.h"
#include "graph/onnx/translations.h"
#include "graph/ops/attention/cached_attention.h"
#include "graph/ops/attention/heads.h"
#include "graph/ops/attention/rotary.h"
#include "graph/ops/counting.h"

namespace upflow::onnx {
namespace {

using Ints = std::vector<int64_t>;
using ops::SplitHeads;
using ops::SwapHeadsAndTokens;

constexpr float kDefaultPenalty = -10000;
constexpr float kLowestFloat16 = -65504;

// ---- Attention and MultiHeadAttention ----

struct MultiHead {
  Expr query;  // [B, S, H, D]
  Expr key;    // The same, unless they are [B, H, T, D] already, as an earlier step's cross attention left them.
  Expr value;
  bool keys_are_heads_inner = true;
  // The rest are optional.
  Expr past_key, past_value;
  Expr used;   // How much of the past is valid. If it is given, the caches keep their size.
  Expr beams;  // [B / W, W, T]: which of its W beams' caches holds each token of an item.
  Expr padding, bias;
  bool wants_scores = false;
};

struct Attended {
  Expr result;  // [B, S, H, E]
  Expr key, value, scores;
};

// Which keys are not padding. The mask flags them, as [B, T] or [B, S, T]. Or it lists where each item's keys end; a
// list of 2 B then says where they start, and the rest of one of 3 B + 2 is for kernels that remove the padding.
Expr IsNotPadding(BodyWriter& b, Expr mask, Expr query, Expr keys) {
  const int64_t rank = b.RankOf(mask);
  if (rank == 2 || rank == 3) {
    const Expr flags = b.Op("Unsqueeze", {b.Cast(mask, DType::kInt32), b.Ints(rank == 2 ? Ints{1, 2} : Ints{1})});
    return b.Op("Greater", {flags, b.Cast(b.Int(0), DType::kInt32)});
  }
  if (rank != 1) b.Fail(Unsupported("the mask has rank {}, but must have rank 1 to 3", rank));
  const Expr batch = b.Extent(query, 0);
  const Expr has_starts = OneIfEqual(b, b.Extent(mask, 0), b.Op("Mul", {batch, b.Int(2)}));
  const Expr items = b.Reshape(b.Positions(query, 0), {-1, 1, 1, 1});
  const auto entries = [&](Expr at) { return b.Op("Gather", {b.Cast(mask, DType::kInt64), at}); };
  const Expr starts = b.Op("Mul", {entries(b.Op("Add", {items, b.Op("Mul", {batch, has_starts})})), has_starts});
  return b.Op("And", {b.Op("GreaterOrEqual", {keys, starts}), b.Op("Less", {keys, entries(items)})});
}

// ONNX Runtime adds a penalty to the scores of padding, which therefore counts where a query sees nothing else.
// Elsewhere a large penalty leaves it no weight, and it is hidden, so that it may hold anything.
void ApplyPadding(BodyWriter& b, const MultiHead& in, const ops::Scoring& scoring, Expr key_count,
                  ops::Attention::Operands& operands) {
  const DType dtype = b.dtype(in.query);
  float penalty = b.read().Float("mask_filter_value", kDefaultPenalty);
  if (!in.padding) return;
  if (dtype == DType::kFloat16) penalty = std::max(penalty, kLowestFloat16);
  const Expr keys = UpTo(b, key_count);
  Expr is_real = IsNotPadding(b, in.padding, in.query, keys);
  if (in.used) is_real = ops::Resized(b, is_real, -1, key_count);
  operands.bias = b.AddIfPresent(operands.bias, b.Op("Where", {is_real, b.Real(0, dtype), b.Real(penalty, dtype)}));
  if (penalty > kDefaultPenalty || in.wants_scores) return;

  Expr is_seen = is_real;
  if (operands.lengths) is_seen = b.Op("And", {is_seen, b.Op("Less", {keys, operands.lengths})});
  if (scoring.has_window()) {
    const Expr own = b.Reshape(ops::PositionsFrom(b, operands.starts, in.query), {-1, 1});
    is_seen = b.Op("And", {is_seen, b.Op("LessOrEqual", {keys, own})});
  }
  operands.mask = b.Op("Or", {is_real, b.Op("Not", {ops::Any(b, is_seen, 3)})});
}

// Each item's tokens, from the caches of the beams that it descends from. That holds only for a step of one token.
Expr FollowBeams(BodyWriter& b, const MultiHead& in, Expr cache, Expr start) {
  const Expr width = b.Extent(in.beams, 1);
  const Expr own = b.Reshape(b.Positions(cache, 0), {-1, 1, 1, 1});
  const Expr beams = ops::ReshapeTo(b, b.Cast(in.beams, DType::kInt64),
                                    {b.Extent(cache, 0), b.Ints({1}), b.Extent(cache, 2), b.Ints({1})});
  const Expr ancestors = b.Op("Add", {b.Op("Mul", {b.Op("Div", {own, width}), width}), beams});
  const Expr inherited = b.Op("Mul", {start, OneIfEqual(b, b.Extent(in.query, 1), b.Int(1))});
  const Expr is_inherited = b.Op("Less", {b.Reshape(b.Positions(cache, 2), {-1, 1}), inherited});
  const Expr sources = b.Op("Expand", {b.Op("Where", {is_inherited, ancestors, own}), b.Op("Shape", {cache})});
  return b.Op("GatherElements", {cache, sources}, {{"axis", int64_t{0}}});
}

Attended AttendWithFixedCaches(BodyWriter& b, const MultiHead& in, ops::Attention op) {
  const Expr start = Int64s(b, in.used);
  const Expr capacity = b.Extent(in.past_key, 2);
  ops::Attention::Operands operands{.query = in.query,
                                    .bias = ops::Resized(b, in.bias, -1, capacity),
                                    .starts = start,
                                    .lengths = b.Op("Add", {start, b.Extent(in.key, 1)})};
  ApplyPadding(b, in, op.scoring, capacity, operands);
  const auto for_each_item = [&](Expr x) { return b.Op("Expand", {x, b.Extent(in.query, 0)}); };
  const bool has_beams = in.beams && (b.RankOf(in.beams) != 3 || b.type(in.beams)[1] != 1);
  if (!has_beams && !in.wants_scores) {
    const ops::CachedAttention cached{.scoring = op.scoring, .key_heads = b.read().Count("num_heads")};
    const std::vector<Expr> results = cached.Write(b, {.query = in.query,
                                                       .key = in.key,
                                                       .value = in.value,
                                                       .past_key = in.past_key,
                                                       .past_value = in.past_value,
                                                       .starts = for_each_item(start),
                                                       .lengths = for_each_item(operands.lengths),
                                                       .bias = operands.bias,
                                                       .mask = operands.mask});
    return {results[0], results[1], results[2]};
  }
  const Expr key = b.Op("TensorScatter", {in.past_key, SwapHeadsAndTokens(b, in.key), for_each_item(start)});
  const Expr value = b.Op("TensorScatter", {in.past_value, SwapHeadsAndTokens(b, in.value), for_each_item(start)});
  operands.key = has_beams ? FollowBeams(b, in, key, start) : key;
  operands.value = has_beams ? FollowBeams(b, in, value, start) : value;
  const std::vector<Expr> results = op.Write(b, operands, in.wants_scores ? 2 : 1);
  return {results[0], key, value, in.wants_scores ? b.Slice(results[1], 3, b.Ints({0}), operands.lengths) : Expr()};
}

Attended Attend(BodyWriter& b, const MultiHead& in) {
  ops::Attention op{.scoring = {.scale = b.ReadScale()},
                    .query_heads_inner = true,
                    .result_heads_inner = true,
                    .scores_after = ops::Attention::Stage::kMasking};
  if (b.read().Int("unidirectional", 0) == 1) op.scoring.right_window = 0;
  if (in.used) return AttendWithFixedCaches(b, in, op);

  const auto present = [&](Expr past, Expr fresh) {
    if (in.keys_are_heads_inner) fresh = SwapHeadsAndTokens(b, fresh);
    return past ? b.Op("Concat", {past, fresh}, {{"axis", int64_t{2}}}) : fresh;
  };
  const Expr key = present(in.past_key, in.key);
  const Expr value = present(in.past_value, in.value);
  op.key_heads_inner = op.value_heads_inner = in.keys_are_heads_inner && !in.past_key;
  ops::Attention::Operands operands{.query = in.query,
                                    .key = op.key_heads_inner ? in.key : key,
                                    .value = op.value_heads_inner ? in.value : value,
                                    .bias = in.bias,
                                    .starts = in.past_key ? b.Extent(in.past_key, 2) : b.Ints({0})};
  // A lone query sees every key.
  const Expr queries = b.Extent(in.query, 1);
  const Expr new_keys = b.Extent(in.key, in.keys_are_heads_inner ? 1 : 2);
  if (!b.type(queries).contents || b.type(queries).contents != b.type(new_keys).contents) {
    operands.starts = b.Op("Add", {operands.starts, b.Op("Mul", {new_keys, OneIfEqual(b, queries, b.Int(1))})});
  }
  ApplyPadding(b, in, op.scoring, b.Extent(key, 2), operands);
  const std::vector<Expr> results = op.Write(b, operands, in.wants_scores ? 2 : 1);
  return {results[0], key, value, in.wants_scores ? results[1] : Expr()};
}

void TranslateAttention(BodyWriter& b) {
  // ONNX Runtime itself rotates here only on CUDA.
  b.RequireDefault("do_rotary", 0);
  b.read().Ignore({"rotary_embedding_dim"});
  const int64_t heads = b.read().Count("num_heads");
  const int64_t all_widths = b.FixedExtent(b.Input(1), -1);
  Ints widths = b.read().Ints("qkv_hidden_sizes");
  if (widths.empty()) widths.assign(3, all_widths / 3);
  const auto is_valid = [&](int64_t width) { return width > 0 && width < all_widths && width % heads == 0; };
  if (widths.size() != 3 || widths[0] != widths[1] || !std::ranges::all_of(widths, is_valid) ||
      2 * widths[0] + widths[2] != all_widths) {
    return b.Fail(
        InvalidModel("qkv_hidden_sizes is [{}], but must be three multiples of the {} heads, the first two "
                     "equal, that add up to the weights' {} columns",
                     Joined(widths), heads, all_widths));
  }
  const Expr all = b.AddIfPresent(b.Op("MatMul", {b.Input(0), b.Input(1)}), b.OptionalInput(2));
  const auto part = [&](int64_t start, int64_t end) {
    return SplitHeads(b, b.Slice(all, 2, b.Ints({start}), b.Ints({end})), heads);
  };
  const auto past = [&](int64_t index) { return b.has_input(4) ? b.Pick(b.Input(4), 0, index) : Expr(); };
  const bool keeps_size = b.read().Flag("past_present_share_buffer") && b.has_input(4);
  b.IgnoreInputs({6});
  const Attended out = Attend(b, {.query = part(0, widths[0]),
                                  .key = part(widths[0], 2 * widths[0]),
                                  .value = part(2 * widths[0], all_widths),
                                  .past_key = past(0),
                                  .past_value = past(1),
                                  .used = keeps_size ? b.Input(6) : Expr(),
                                  .padding = b.OptionalInput(3),
                                  .bias = b.OptionalInput(5)});
  b.Output(0, ops::MergeHeads(b, out.result));
  if (!b.wants_output(1)) return;
  b.Output(1, b.List({b.Op("Unsqueeze", {out.key, b.Ints({0})}), b.Op("Unsqueeze", {out.value, b.Ints({0})})}));
}

// Where an operator has the inputs that follow its query, key and value.
struct MultiHeadInputs {
  size_t bias, padding, score_bias, past_key, used, beams;
};

void OutputMultiHead(BodyWriter& b, const MultiHeadInputs& at) {
  const int64_t heads = b.read().Count("num_heads");
  const bool keys_are_heads_inner = !b.has_input(1) || b.RankOf(b.Input(1)) != 4;
  // Operand 0, 1 or 2, with its share of the bias. It may be packed into an earlier input, as [B, S, H, 2 or 3, D].
  // If it has its heads first, it has had its bias.
  Expr bias_start = b.Ints({0});
  const auto operand = [&](size_t index) {
    size_t input = index;
    while (input > 0 && !b.has_input(input)) --input;
    const bool is_packed = b.RankOf(b.Input(input)) == 5;
    Expr x = is_packed ? ops::MergeHeads(b, b.Pick(b.Input(input), 3, index - input)) : b.Input(index);
    if (index > 0 && !keys_are_heads_inner) return x;
    if (b.has_input(at.bias)) {
      const Expr bias_end = b.Op("Add", {bias_start, b.Extent(x, 2)});
      x = b.Op("Add", {x, b.Slice(b.Input(at.bias), 0, std::exchange(bias_start, bias_end), bias_end)});
    }
    return SplitHeads(b, x, heads);
  };
  b.IgnoreInputs({at.used});
  const bool has_past = b.has_input(at.past_key);
  const Attended out = Attend(b, {.query = operand(0),
                                  .key = operand(1),
                                  .value = operand(2),
                                  .keys_are_heads_inner = keys_are_heads_inner,
                                  .past_key = b.OptionalInput(at.past_key),
                                  .past_value = has_past ? b.Input(at.past_key + 1) : Expr(),
                                  .used = has_past ? b.OptionalInput(at.used) : Expr(),
                                  .beams = b.OptionalInput(at.beams),
                                  .padding = b.OptionalInput(at.padding),
                                  .bias = b.OptionalInput(at.score_bias),
                                  .wants_scores = b.wants_output(3)});
  b.Output(0, ops::MergeHeads(b, out.result));
  b.Output(1, out.key);
  b.Output(2, out.value);
  if (out.scores) b.Output(3, out.scores);
}

void TranslateMultiHeadAttention(BodyWriter& b) {
  OutputMultiHead(b, {.bias = 3, .padding = 4, .score_bias = 5, .past_key = 6, .used = 8, .beams = 9});
}

// The inputs and outputs that it has tell what these attributes and the number of beams do.
void TranslateDecoderMaskedAttention(BodyWriter& b) {
  b.read().Ignore({"output_qk", "past_present_share_buffer"});
  b.IgnoreInputs({8});
  OutputMultiHead(b, {.bias = 10, .padding = 3, .score_bias = 4, .past_key = 5, .used = 7, .beams = 9});
}

// ---- RotaryEmbedding ----

void TranslateRotaryEmbedding(BodyWriter& b) {
  // ONNX Runtime never applies the first, and the second only lets a sequence be longer than the tables.
  b.read().Ignore({"scale", "is_packed_batching"});
  const bool has_head_axis = b.RankOf(b.Input(0)) == 4;
  const int64_t table_width = b.FixedExtent(b.Input(2), -1);
  const int64_t turned = b.read().Int("rotary_embedding_dim", 0);
  if (turned != 0 && turned != 2 * table_width) {
    b.Fail(Unsupported("rotary_embedding_dim is {}, so the tables must have {} columns", turned, turned / 2));
  }
  int64_t heads = b.read().Int("num_heads", 0);
  if (heads <= 0 && !has_head_axis) heads = b.FixedExtent(b.Input(0), -1) / (2 * table_width);
  const Expr x = has_head_axis ? b.Input(0) : SplitHeads(b, b.Input(0), heads);
  Expr positions = b.Input(1);
  // A list of one position is that of the first token.
  if (b.RankOf(positions) != 2) {
    positions = b.Op("Add", {b.Reshape(positions, {1, 1}), b.Positions(x, has_head_axis ? 2 : 1)});
  }
  const auto rows = [&](size_t table) {
    return b.Op("Unsqueeze", {b.Op("Gather", {b.Input(table), positions}), b.Ints({has_head_axis ? 1 : 2})});
  };
  const Expr y = ops::Rotary{.interleaved = b.read().Int("interleaved", 0) == 1}.Write(b, x, rows(2), rows(3));
  b.Output(0, has_head_axis ? y : ops::MergeHeads(b, y));
}

constexpr Translation kOps[] = {
    {"Attention", TranslateAttention},
    {"DecoderMaskedMultiHeadAttention", TranslateDecoderMaskedAttention},
    {"MultiHeadAttention", TranslateMultiHeadAttention},
    {"RotaryEmbedding", TranslateRotaryEmbedding},
};

}  // namespace

std::span<const Translation> AttentionTranslations() { return kOps; }

}  // namespace upflow::onnx
