// ONNX Runtime's attention operators for decoders whose heads share keys. Shapes are named as in
// graph/ops/attention/heads.h.

#include <cmath>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/onnx/body_writer.h"
#include "graph/onnx/translations.h"
#include "graph/ops/attention/cached_attention.h"
#include "graph/ops/attention/heads.h"
#include "graph/ops/counting.h"
#include "graph/ops/formula.h"
#include "graph/ops/quantized/operands.h"

namespace upflow::onnx {
namespace {

using ops::CachedAttention;
using Operands = CachedAttention::Operands;
using Exprs = std::vector<Expr>;

// Of causal attention.
CachedAttention ReadAttention(BodyWriter& b) {
  return {.scoring = {.scale = b.ReadScale(), .right_window = 0},
          .key_heads = b.read().Count("kv_num_heads"),
          .interleaved = b.read().Int("rotary_interleaved", 0) == 1};
}

// The query, key and value, which input 0 may hold together.
Operands NewTokens(BodyWriter& b, int64_t key_heads) {
  const int64_t heads = b.read().Count("num_heads");
  if (heads % key_heads != 0)
    b.Fail(InvalidModel("kv_num_heads is {}, but must divide the {} heads", key_heads, heads));
  if (!b.has_input(1)) return {.query = SplitHeads(b, b.Input(0), heads + 2 * key_heads)};
  return {.query = SplitHeads(b, b.Input(0), heads),
          .key = SplitHeads(b, b.Input(1), key_heads),
          .value = SplitHeads(b, b.Input(2), key_heads)};
}

void OutputAttended(BodyWriter& b, const Exprs& results) {
  OutputLikeInput(b, MergeHeads(b, results[0]));
  b.Output(1, results[1]);
  b.Output(2, results[2]);
}

// ---- GroupQueryAttention ----

// Of a first prompt only the first position is read, and all items count up from it.
Expr RotaryPositions(BodyWriter& b, Expr given, Expr query, Expr total) {
  const Expr tokens = b.Extent(query, 1);
  const Expr is_first = OneIfEqual(b, tokens, total);
  const Expr places = ops::PositionsFrom(b, b.Op("Mul", {b.Positions(query, 0), tokens}), query);
  const Expr read = b.Op("Gather", {Int64s(b, given), b.Op("Mul", {places, b.Op("Sub", {b.Int(1), is_first})})});
  return b.Op("Add", {read, b.Op("Mul", {b.Positions(query, 1), is_first})});
}

void NormaliseHeads(BodyWriter& b, int64_t key_heads, Operands& in) {
  const float epsilon = b.read().Float("qk_norm_epsilon", 1e-6F);
  const float query_epsilon = b.read().Float("q_norm_epsilon", epsilon);
  const float key_epsilon = b.read().Float("k_norm_epsilon", epsilon);
  if (!b.has_input(14) && !b.has_input(15)) return;
  if (!in.key) {
    const std::vector<Expr> parts = ops::UnpackHeads(b, in.query, key_heads);
    in.query = parts[0];
    in.key = parts[1];
    in.value = parts[2];
  }
  in.query = b.Op("RMSNormalization", {in.query, b.Input(14)}, {{"epsilon", query_epsilon}});
  in.key = b.Op("RMSNormalization", {in.key, b.Input(15)}, {{"epsilon", key_epsilon}});
}

// A cache of signed integers. With 4 bits, a byte holds two of them, each plus 8.
class QuantizedCache {
 public:
  QuantizedCache(BodyWriter& b, std::string_view mode_attribute, size_t scale_input, int64_t heads)
      : b_(b), bits_(b.read().Int("kv_cache_bit_width", 8)) {
    if (bits_ != 4 && bits_ != 8) b.Fail(InvalidModel("kv_cache_bit_width is {}, but must be 4 or 8", bits_));
    enum class Mode : uint8_t { kNone, kPerTensor, kPerChannel };
    const Mode mode = b.read().Choice<Mode>(mode_attribute, {"NONE", "PER_TENSOR", "PER_CHANNEL"});
    if (mode == Mode::kNone) b.Fail(Unsupported("the caches of keys and of values must both be quantised, or neither"));
    scale_ = b.Reshape(b.Input(scale_input), mode == Mode::kPerChannel ? Extents{heads, 1, -1} : Extents{1, 1, 1});
  }

  Expr Load(Expr cache) const {
    const DType stored = bits_ == 4 ? DType::kUint8 : DType::kInt8;
    if (b_.dtype(cache) != stored)
      b_.Fail(Unsupported("the cache is {}, but with {} bits must be {}", b_.dtype(cache), bits_, stored));
    if (bits_ == 8) return b_.Op("Mul", {b_.Cast(cache, DType::kFloat32), scale_});
    const Expr fields = UnpackFields(b_, cache, 4, 2 * b_.FixedExtent(cache, -1));
    return b_.Op("Mul", {Plus(b_, b_.Cast(fields, DType::kFloat32), -8), scale_});
  }

  // New tokens, [B, S, H, D], as they will be read back.
  Expr Rounded(Expr tokens) const {
    const Expr scale = b_.Transpose(scale_, {1, 0, 2});
    return b_.Op("Mul", {Steps(Widened(b_, tokens), scale), scale});
  }

  Expr Store(Expr reals) const {
    const Expr steps = Steps(reals, scale_);
    if (bits_ == 8) return b_.Cast(steps, DType::kInt8);
    const auto every_other = [&](int64_t first) {
      return Plus(b_, b_.Op("Slice", {steps, b_.Ints({first}), b_.Extent(steps, 3), b_.Ints({3}), b_.Ints({2})}), 8);
    };
    return b_.Cast(b_.Op("Add", {every_other(0), Times(b_, every_other(1), 16)}), DType::kUint8);
  }

 private:
  Expr Steps(Expr reals, Expr scale) const {
    const double reach = bits_ == 4 ? 8 : 128;
    return b_.Op("Clip", {b_.Op("Round", {b_.Op("Div", {reals, scale})}), b_.Real(-reach), b_.Real(reach - 1)});
  }

  BodyWriter& b_;
  int64_t bits_;
  Expr scale_;  // Broadcasts to [H, T, D].
};

// Output 3, for the first `keys` keys. Hidden ones get zeros.
void OutputScores(BodyWriter& b, const CachedAttention& op, const Operands& given, const Exprs& results, Expr keys) {
  const int64_t mode = b.read().Int("qk_output", 0);
  if (mode == 0 || !b.wants_output(3)) return;
  if (mode != 1 && mode != 2) return b.Fail(InvalidModel("qk_output is {}, but must be 0 to 2", mode));
  ops::Attention scorer = op.attention();
  scorer.scores_after = mode == 1 ? ops::Attention::Stage::kMasking : ops::Attention::Stage::kSoftmax;
  const Operands in = op.Rotated(b, given);
  const Expr scores = scorer.Write(b,
                                   {.query = in.query,
                                    .key = Resized(b, results[1], 2, keys),
                                    .value = Resized(b, results[2], 2, keys),
                                    .bias = Resized(b, in.bias, -1, keys),
                                    .starts = in.starts,
                                    .lengths = in.lengths,
                                    .sinks = in.sinks},
                                   2)[1];
  const Expr is_hidden = b.Op("Equal", {scores, Like(b, scores, -HUGE_VAL)});
  b.Output(3, b.Cast(b.Op("Where", {is_hidden, Like(b, scores, 0), scores}), b.dtype(b.Input(0))));
}

// The caches keep their size, and hold the latest tokens from row 0 on. When one is full, it drops as many at once as
// lie outside the window. Here it grows for the step, and the rows that stay are then moved to the front.
Exprs AttendWithSlidingCaches(BodyWriter& b, const CachedAttention& op, Operands in) {
  if (op.scoring.left_window == ops::Scoring::kUnbounded)
    b.Fail(InvalidModel("sliding_window_cache needs a positive local_window_size"));
  in = op.Rotated(b, in);
  const Expr capacity = b.Extent(in.past_key, 2);
  // This fails unless the window fits.
  const Expr spare = CheckedLengths(b, b.Op("Sub", {capacity, b.Int(op.scoring.left_window + 1)}), in.past_key, 2);
  const Expr at_once = Plus(b, spare, 1);
  const auto dropped = [&](Expr tokens) {
    const Expr excess = b.Op("Max", {b.Op("Sub", {tokens, capacity}), b.Int(0)});
    return b.Op("Mul", {DividedUp(b, excess, at_once), at_once});
  };
  const Expr before = dropped(in.starts);
  const Expr shift = b.Op("Sub", {dropped(in.lengths), before});
  in.starts = b.Op("Sub", {in.starts, before});
  in.lengths = b.Op("Sub", {in.lengths, before});
  in.capacity = b.Op("Add", {capacity, b.Extent(in.query, 1)});
  // Along `axis` of `x`, `count` entries from each item's `first` on. The last repeats.
  const auto moved = [&](Expr x, int64_t axis, Expr first, Expr count) {
    const Expr places = b.Op("Add", {AlongAxis(b, first, 0, 4), AlongAxis(b, UpTo(b, count), axis, 4)});
    Exprs extents = {b.Extent(in.query, 0), b.Extent(x, 1), b.Extent(x, 2), b.Extent(x, 3)};
    const Expr whole = b.Op("Expand", {x, b.List(extents)});
    const Expr last = Plus(b, std::exchange(extents[axis], count), -1);
    return b.Op("GatherElements", {whole, b.Op("Expand", {b.Op("Min", {places, last}), b.List(extents)})},
                {{"axis", axis}});
  };
  if (in.bias) in.bias = moved(in.bias, 3, before, in.capacity);
  const Exprs results = op.Write(b, in);
  return {results[0], moved(results[1], 2, shift, capacity), moved(results[2], 2, shift, capacity)};
}

Exprs Attend(BodyWriter& b, const CachedAttention& op, const Operands& in) {
  if (b.read().Flag("sliding_window_cache")) {
    b.RequireDefault("qk_output", 0);
    return AttendWithSlidingCaches(b, op, in);
  }
  Exprs results = op.Write(b, in);
  OutputScores(b, op, in, results, Int64s(b, in.capacity));
  return results;
}

// The whole cache is converted for each step.
Exprs AttendWithQuantizedCaches(BodyWriter& b, const CachedAttention& op, Operands in) {
  const QuantizedCache keys(b, "k_quant_type", 12, op.key_heads);
  const QuantizedCache values(b, "v_quant_type", 13, op.key_heads);
  in = op.Rotated(b, in);
  for (Expr* x : {&in.query, &in.bias, &in.sinks}) *x = Widened(b, *x);
  in.key = keys.Rounded(in.key);
  in.value = values.Rounded(in.value);
  in.past_key = b.has_input(3) ? keys.Load(in.past_key) : Widened(b, in.past_key);
  in.past_value = b.has_input(3) ? values.Load(in.past_value) : in.past_key;
  const Exprs results = Attend(b, op, in);
  return {results[0], keys.Store(results[1]), values.Store(results[2])};
}

void TranslateGroupQueryAttention(BodyWriter& b) {
  CachedAttention op = ReadAttention(b);
  op.scoring.soft_cap = b.read().Float("softcap", 0);
  if (const int64_t window = b.read().Int("local_window_size", -1); window > 0) op.scoring.left_window = window - 1;
  if (!b.read().Flag("causal", true)) op.scoring.right_window = ops::Scoring::kUnbounded;
  const DType dtype = b.dtype(b.Input(0));
  Operands in = NewTokens(b, op.key_heads);
  in.capacity = b.Input(6);
  in.bias = b.OptionalInput(10);
  in.sinks = b.OptionalInput(11);
  NormaliseHeads(b, op.key_heads, in);
  const auto no_past = [&] {
    const Expr shape = b.List({b.Extent(in.query, 0), b.Ints({op.key_heads, 0}), b.Extent(in.query, 3)});
    return b.Op("Expand", {b.Real(0, dtype), shape});
  };
  in.past_key = b.has_input(3) ? b.Input(3) : no_past();
  in.past_value = b.has_input(3) ? b.Input(4) : in.past_key;

  // Input 5 has the position of each item's last token. A first prompt may be padded beyond that, and so may any
  // chunk whose lengths input 16 gives.
  in.lengths = b.Op("Add", {Int64s(b, b.Input(5)), b.Int(1)});
  const Expr new_tokens = b.has_input(16) ? Int64s(b, b.Input(16)) : b.Extent(in.query, 1);
  in.starts = b.Op("Max", {b.Op("Sub", {in.lengths, new_tokens}), b.Int(0)});
  b.IgnoreInputs({7, 8, 9});
  if (b.read().Int("do_rotary", 0) == 1) {
    in.cos = b.Input(7);
    in.sin = b.Input(8);
    // With input 16, input 6 is only a bound, and tells no first prompt.
    const Expr total = b.has_input(16) ? b.Int(-1) : Int64s(b, b.Input(6));
    if (b.has_input(9)) in.positions = RotaryPositions(b, b.Input(9), in.query, total);
  }
  if (b.read().Int("smooth_softmax", 0) == 1 && !in.sinks) in.sinks = b.Real(0, dtype);
  const bool keys_are_real = b.read().String("k_quant_type", "NONE") == "NONE";
  if (b.read().String("v_quant_type", "NONE") != "NONE" || !keys_are_real)
    return OutputAttended(b, AttendWithQuantizedCaches(b, op, in));
  b.RequireDefault("kv_cache_bit_width", 0);
  OutputAttended(b, Attend(b, op, in));
}

// ---- SparseAttention ----

// [B, H, S, keys]: which keys lie in the blocks that each query sees. Inputs 5 and 6 list those blocks in compressed
// rows, for each of the layouts that the heads take in turn. `places` are the queries', [B, S].
Expr BlockMask(BodyWriter& b, Expr places, Expr keys) {
  const Expr size = b.Int(b.read().Count("sparse_block_size"));
  const Expr blocks = DividedUp(b, keys, size);
  const Expr rows = b.Op("Div", {places, size});
  const Expr columns = b.Cast(b.Input(6), DType::kInt64);
  // From here on, [layouts, B, S, entries]. No row has more entries that count than there are blocks.
  const auto bound = [&](Expr row) {
    return b.Op("Unsqueeze", {b.Op("Gather", {b.Cast(b.Input(5), DType::kInt64), row}, {{"axis", 1}}), b.Ints({3})});
  };
  const Expr entries = b.Op("Add", {bound(rows), UpTo(b, blocks)});
  const Expr is_listed = b.Op("Less", {entries, bound(Plus(b, rows, 1))});
  const Expr safe = b.Op("Unsqueeze", {b.Op("Where", {is_listed, entries, b.Int(0)}), b.Ints({4})});
  const Expr listed = b.Op("GatherND", {columns, safe}, {{"batch_dims", 1}});
  // What is not listed goes to a spare block at the end.
  const Expr seen = b.Op("Where", {is_listed, b.Op("Min", {listed, blocks}), blocks});
  const Expr zeros =
      b.Op("Expand", {b.Real(0), b.List({b.Extent(columns, 0), b.Op("Shape", {places}), Plus(b, blocks, 1)})});
  const Expr marks =
      b.Op("ScatterElements", {zeros, seen, b.Op("Expand", {b.Real(1), b.Op("Shape", {seen})})}, {{"axis", 3}});
  const Expr layouts = b.Op("Mod", {UpTo(b, b.Int(b.read().Count("num_heads"))), b.Extent(columns, 0)});
  const Expr by_head = b.Op("Gather", {b.Transpose(b.Cast(marks, DType::kBool), {1, 0, 2, 3}), layouts}, {{"axis", 1}});
  return b.Op("Gather", {by_head, b.Op("Div", {UpTo(b, keys), size})}, {{"axis", 3}});
}

void TranslateSparseAttention(BodyWriter& b) {
  const CachedAttention op = ReadAttention(b);
  Operands in = NewTokens(b, op.key_heads);
  in.past_key = b.Input(3);
  in.past_value = b.Input(4);
  in.lengths = Int64s(b, b.Input(8));
  in.starts = b.Op("Max", {b.Op("Sub", {in.lengths, b.Extent(in.query, 1)}), b.Int(0)});
  in.mask = BlockMask(b, PositionsFrom(b, in.starts, in.query), Int64s(b, b.Input(7)));
  b.IgnoreInputs({9, 10});
  if (b.read().Int("do_rotary", 0) == 1) {
    in.cos = b.Input(9);
    in.sin = b.Input(10);
  }
  OutputAttended(b, op.Write(b, in));
}

constexpr Translation kOps[] = {{"GroupQueryAttention", TranslateGroupQueryAttention},
                                {"SparseAttention", TranslateSparseAttention}};

}  // namespace

std::span<const Translation> GroupedAttentionTranslations() { return kOps; }

}  // namespace upflow::onnx
