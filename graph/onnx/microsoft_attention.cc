// In the shapes here, B is the batch, H the heads, S the new tokens, T all tokens so far, and D the size of a head.

#include <cmath>
#include <utility>

#include "graph/onnx/body_writer.h"
#include "graph/onnx/microsoft.h"

namespace upflow::onnx {
namespace {

using Ints = std::vector<int64_t>;

Expr SwapMiddleAxes(BodyWriter& b, Expr x) { return b.Op("Transpose", {x}, {{"perm", Ints{0, 2, 1, 3}}}); }

// [B, S, H * D] to [B, H, S, D].
Expr SplitHeads(BodyWriter& b, Expr x, int64_t heads) {
  const Expr size = b.Op("Div", {b.Extent(x, 2), b.Int(heads)});
  return SwapMiddleAxes(b, b.Op("Reshape", {x, b.List({b.Ints({0, 0, heads}), size})}));
}

Expr MergeHeads(BodyWriter& b, Expr x) {
  const Expr width = b.Op("Mul", {b.Extent(x, 1), b.Extent(x, 3)});
  return b.Op("Reshape", {SwapMiddleAxes(b, x), b.List({b.Ints({0, 0}), width})});
}

// Scores are float32 whatever the operands are.
Expr Widen(BodyWriter& b, Expr x) { return b.Cast(x, DType::kFloat32); }

Expr Penalty(BodyWriter& b, Expr is_allowed, double amount = -HUGE_VAL) {
  return b.Op("Where", {is_allowed, b.Real(0), b.Real(amount)});
}

struct Attention {
  Expr query;  // [B, H, S, D]
  Expr key;    // [B, H / group, T, D]
  Expr value;
  Expr mask;          // Added to the scores, [B, H, S, T]. Optional, as all the rest are.
  int64_t group = 1;  // The query heads that share one key head.
  float soft_cap = 0;
  Expr sink;  // A score, or one for each head, that takes part in the softmax and has no value.
};

Expr Softmax(BodyWriter& b, Expr scores, Expr sink) {
  if (!sink) return b.Op("Softmax", {scores});
  const Expr rows = b.Slice(b.Op("Shape", {scores}), 0, b.Ints({0}), b.Ints({3}));
  const Expr column = b.Op("Expand", {b.Reshape(sink, {-1, 1, 1}), b.List({rows, b.Ints({1})})});
  const Expr all = b.Op("Softmax", {b.Op("Concat", {scores, column}, {{"axis", 3}})});
  return b.Slice(all, 3, b.Ints({0}), b.Extent(scores, 3));
}

// Gives [B, S, H * D].
Expr Attend(BodyWriter& b, const Attention& a) {
  // The heads of a group become more rows of one product, so that no key is copied.
  const auto product = [&](Expr left, Expr right) {
    if (a.group == 1) return b.Op("MatMul", {left, right});
    const Expr rows = b.Op("Mul", {b.Extent(left, 2), b.Int(a.group)});
    const Expr stacked = b.Op("Reshape", {left, b.List({b.Ints({0}), b.Extent(right, 1), rows, b.Ints({0})})});
    const Expr shape = b.List({b.Ints({0}), b.Extent(left, 1), b.Extent(left, 2), b.Ints({0})});
    return b.Op("Reshape", {b.Op("MatMul", {stacked, right}), shape});
  };
  const float given_scale = b.read().Float("scale", 0);
  const Expr scale = given_scale != 0
                         ? b.Real(given_scale)
                         : b.Op("Pow", {b.Cast(b.Pick(b.Op("Shape", {a.query}), 0, 3), DType::kFloat32), b.Real(-0.5)});
  Expr scores = product(Widen(b, a.query), b.Op("Transpose", {Widen(b, a.key)}, {{"perm", Ints{0, 1, 3, 2}}}));
  scores = b.Op("Mul", {scores, scale});
  if (a.soft_cap > 0)
    scores = b.Op("Mul", {b.Op("Tanh", {b.Op("Div", {scores, b.Real(a.soft_cap)})}), b.Real(a.soft_cap)});
  const Expr result = MergeHeads(b, product(Softmax(b, b.AddIfPresent(scores, a.mask), a.sink), Widen(b, a.value)));
  return b.Cast(result, b.dtype(b.Input(0)));
}

// Which keys are not padding. The mask flags them, as [B, T] or [B, S, T]; or it lists where each item's keys end and
// then, optionally, where they start.
Expr IsNotPadding(BodyWriter& b, size_t input, const Attention& a) {
  const int64_t rank = b.RankOf(b.Input(input));
  const Expr mask = b.Cast(b.Input(input), DType::kInt64);
  if (rank == 2 || rank == 3)
    return b.Op("Greater", {b.Op("Unsqueeze", {mask, b.Ints(rank == 2 ? Ints{1, 2} : Ints{1})}), b.Int(0)});
  if (rank != 1) b.Fail(Unsupported("the mask has rank {}, but must have rank 1 to 3", rank));
  const Expr lists = b.Op("Reshape", {mask, b.List({b.Ints({-1}), b.Extent(a.query, 0), b.Ints({1, 1, 1})})});
  const Expr both = b.Op("Expand", {lists, b.Ints({2, 1, 1, 1, 1})});
  const Expr starts = b.Op("Mul", {b.Pick(both, 0, 1), b.Op("Sub", {b.Extent(lists, 0), b.Int(1)})});
  const Expr keys = b.Positions(a.key, 2);
  return b.Op("And", {b.Op("GreaterOrEqual", {keys, starts}), b.Op("Less", {keys, b.Pick(both, 0, 0)})});
}

// What Attention and MultiHeadAttention share.
Expr AttendWithMasks(BodyWriter& b, Attention a, size_t padding_input, size_t bias_input) {
  a.mask = Widen(b, b.OptionalInput(bias_input));
  const float penalty = b.read().Float("mask_filter_value", -10000);
  if (b.has_input(padding_input))
    a.mask = b.AddIfPresent(a.mask, Penalty(b, IsNotPadding(b, padding_input, a), penalty));
  if (b.read().Int("unidirectional", 0) != 0) {
    const Expr past = b.Op("Sub", {b.Extent(a.key, 2), b.Extent(a.query, 2)});
    const Expr own = b.Op("Add", {b.Op("Unsqueeze", {b.Positions(a.query, 2), b.Ints({1})}), past});
    a.mask = b.AddIfPresent(a.mask, Penalty(b, b.Op("LessOrEqual", {b.Positions(a.key, 2), own})));
  }
  return Attend(b, a);
}

Expr Append(BodyWriter& b, Expr past, Expr fresh) {
  return !past ? fresh : b.Op("Concat", {past, fresh}, {{"axis", 2}});
}

// `x` is [B, H, S, D] and `positions` broadcasts to [B, S]. The tables' width says how much of a head is turned.
Expr Rotate(BodyWriter& b, Expr x, Expr positions, size_t cosines, int64_t interleaved) {
  const Expr each = b.Op("Expand", {positions, b.List({b.Extent(x, 0), b.Extent(x, 2)})});
  return b.Expand("RotaryEmbedding", {x, b.Input(cosines), b.Input(cosines + 1), each}, 1,
                  {{"interleaved", interleaved}, {"rotary_embedding_dim", 2 * b.FixedExtent(b.Input(cosines), -1)}})[0];
}

// Writes `fresh` into a cache at each item's own offset. The cache grows to `length` if it is shorter.
Expr UpdateCache(BodyWriter& b, Expr cache, Expr fresh, Expr offsets, Expr length) {
  const Expr past = !cache ? b.Slice(fresh, 2, b.Ints({0}), b.Ints({0})) : cache;
  const Expr growth = b.Op("Max", {b.Op("Sub", {length, b.Extent(past, 2)}), b.Int(0)});
  const Expr grown = b.Op("Pad", {past, b.List({b.Ints({0, 0, 0, 0, 0, 0}), growth, b.Ints({0})})});
  return b.Op("TensorScatter", {grown, fresh, offsets});
}

void TranslateAttention(BodyWriter& b) {
  for (const char* name : {"do_rotary", "past_present_share_buffer", "rotary_embedding_dim"}) b.RequireDefault(name, 0);
  const int64_t heads = b.read().Count("num_heads");
  Ints widths = b.read().Ints("qkv_hidden_sizes");
  if (widths.empty()) widths.assign(3, b.FixedExtent(b.Input(1), -1) / 3);
  if (widths.size() != 3 || widths[0] != widths[1] || widths[0] < 1 || widths[0] > INT32_MAX) {
    b.Fail(InvalidModel("qkv_hidden_sizes is [{}], but must be three sizes, the first two equal", Joined(widths)));
    return;
  }
  const Expr all = b.AddIfPresent(b.Op("MatMul", {b.Input(0), b.Input(1)}), b.OptionalInput(2));
  const auto part = [&](int64_t start, int64_t end) {
    return SplitHeads(b, b.Slice(all, 2, b.Ints({start}), b.Ints({end})), heads);
  };
  const auto past = [&](int64_t index) { return b.has_input(4) ? b.Pick(b.Input(4), 0, index) : Expr(); };
  const Attention a{.query = part(0, widths[0]),
                    .key = Append(b, past(0), part(widths[0], 2 * widths[0])),
                    .value = Append(b, past(1), part(2 * widths[0], b.FixedExtent(b.Input(1), -1)))};
  b.Output(0, AttendWithMasks(b, a, 3, 5));
  if (b.wants_output(1))
    b.Output(1, b.List({b.Op("Unsqueeze", {a.key, b.Ints({0})}), b.Op("Unsqueeze", {a.value, b.Ints({0})})}));
}

void TranslateMultiHeadAttention(BodyWriter& b) {
  const int64_t heads = b.read().Count("num_heads");
  // Operand 0, 1 or 2 as [B, H, S, D], with its share of the bias. It may be packed into an earlier input, as
  // [B, S, H, 2 or 3, D]; or be in that form already, from a cache, and then it has had its bias.
  Expr bias_start = b.Ints({0});
  const auto operand = [&](size_t index) {
    size_t input = index;
    while (input > 0 && !b.has_input(input)) --input;
    const int64_t rank = b.RankOf(b.Input(input));
    if (rank != 5) b.Input(index);
    if (rank == 4) return b.Input(input);
    Expr x =
        rank == 5 ? SwapMiddleAxes(b, b.Pick(b.Input(input), 3, index - input)) : SplitHeads(b, b.Input(input), heads);
    if (!b.has_input(3)) return x;
    const Expr bias_end = b.Op("Add", {bias_start, b.Op("Mul", {b.Extent(x, 3), b.Int(heads)})});
    const Expr bias = b.Slice(b.Input(3), 0, std::exchange(bias_start, bias_end), bias_end);
    return b.Op("Add", {x, b.Reshape(bias, {heads, 1, -1})});
  };
  const Attention a{.query = operand(0),
                    .key = Append(b, b.OptionalInput(6), operand(1)),
                    .value = Append(b, b.OptionalInput(7), operand(2))};
  b.Output(0, AttendWithMasks(b, a, 4, 5));
  b.Output(1, a.key);
  b.Output(2, a.value);
}

void TranslateGroupQueryAttention(BodyWriter& b) {
  for (const char* name : {"kv_cache_bit_width", "qk_output", "sliding_window_cache"}) b.RequireDefault(name, 0);
  for (const char* name : {"k_quant_type", "v_quant_type"}) b.RequireDefault(name, "NONE");
  const int64_t heads = b.read().Count("num_heads");
  const int64_t key_heads = b.read().Count("kv_num_heads");
  if (heads % key_heads != 0)
    b.Fail(InvalidModel("kv_num_heads is {}, but must divide the {} heads", key_heads, heads));
  Attention a{.group = heads / key_heads, .soft_cap = b.read().Float("softcap", 0)};
  if (b.has_input(1)) {
    a.query = SplitHeads(b, b.Input(0), heads);
    a.key = SplitHeads(b, b.Input(1), key_heads);
    a.value = SplitHeads(b, b.Input(2), key_heads);
  } else {
    const Expr all = SplitHeads(b, b.Input(0), heads + 2 * key_heads);
    const auto part = [&](int64_t first, int64_t count) {
      return b.Slice(all, 1, b.Ints({first}), b.Ints({first + count}));
    };
    a.query = part(0, heads);
    a.key = part(heads, key_heads);
    a.value = part(heads + key_heads, key_heads);
  }

  // Input 5 has the position of each item's last token. A first prompt may be padded beyond that.
  const Expr last = b.Reshape(b.Cast(b.Input(5), DType::kInt64), {-1, 1});
  const Expr first = b.Op("Max", {b.Op("Sub", {b.Op("Add", {last, b.Int(1)}), b.Extent(a.query, 2)}), b.Int(0)});
  const Expr positions = b.Op("Add", {first, b.Positions(a.query, 2)});
  const int64_t interleaved = b.read().Int("rotary_interleaved", 0);
  const Expr rotary_positions = b.has_input(9) ? b.Input(9) : positions;
  if (b.read().Int("do_rotary", 0) != 0) {
    for (Expr* x : {&a.query, &a.key}) *x = Rotate(b, *x, rotary_positions, 7, interleaved);
  }
  const Expr length = b.Reshape(b.Cast(b.Input(6), DType::kInt64), {1});
  a.key = UpdateCache(b, b.OptionalInput(3), a.key, b.Reshape(first, {-1}), length);
  a.value = UpdateCache(b, b.OptionalInput(4), a.value, b.Reshape(first, {-1}), length);
  b.Output(1, a.key);
  b.Output(2, a.value);

  for (Expr* x : {&a.key, &a.value}) *x = b.Slice(*x, 2, b.Ints({0}), length);
  const Expr newest = b.read().Int("causal", 1) != 0 ? b.Op("Min", {positions, last}) : last;
  const Expr age = b.Op("Sub", {b.Op("Unsqueeze", {newest, b.Ints({1, 3})}), b.Positions(a.key, 2)});
  Expr is_visible = b.Op("GreaterOrEqual", {age, b.Int(0)});
  if (const int64_t window = b.read().Int("local_window_size", -1); window > 0) {
    is_visible = b.Op("And", {is_visible, b.Op("Less", {age, b.Int(window)})});
  }
  a.mask = b.AddIfPresent(Penalty(b, is_visible), Widen(b, b.OptionalInput(10)));
  const bool is_smooth = b.read().Int("smooth_softmax", 0) == 1;
  a.sink = b.has_input(11) ? Widen(b, b.Input(11)) : is_smooth ? b.Real(0) : Expr();
  b.Output(0, Attend(b, a));
}

void TranslateRotaryEmbedding(BodyWriter& b) {
  b.RequireDefault("is_packed_batching", 0);
  const bool has_head_axis = b.RankOf(b.Input(0)) == 4;
  int64_t heads = b.read().Int("num_heads", 0);
  if (heads <= 0 && !has_head_axis) heads = b.FixedExtent(b.Input(0), -1) / (2 * b.FixedExtent(b.Input(2), -1));
  const int64_t turned = b.read().Int("rotary_embedding_dim", 0);
  if (turned != 0 && turned != 2 * b.FixedExtent(b.Input(2), -1)) {
    b.Fail(Unsupported("rotary_embedding_dim is {}, so the tables must have {} columns", turned, turned / 2));
  }
  if (b.read().Float("scale", 1) != 1) b.Fail(Unsupported("scale must be 1"));
  const Expr x = has_head_axis ? b.Input(0) : SplitHeads(b, b.Input(0), heads);
  // A list of one position is that of the first token.
  const Expr positions =
      b.RankOf(b.Input(1)) == 2 ? b.Input(1) : b.Op("Add", {b.Reshape(b.Input(1), {1}), b.Positions(x, 2)});
  const Expr rotated = Rotate(b, x, positions, 2, b.read().Int("interleaved", 0));
  b.Output(0, has_head_axis ? rotated : MergeHeads(b, rotated));
}

constexpr MicrosoftOp kOps[] = {
    {"Attention", TranslateAttention},
    {"GroupQueryAttention", TranslateGroupQueryAttention},
    {"MultiHeadAttention", TranslateMultiHeadAttention},
    {"RotaryEmbedding", TranslateRotaryEmbedding},
};

}  // namespace

std::span<const MicrosoftOp> AttentionTranslations() { return kOps; }

}  // namespace upflow::onnx
