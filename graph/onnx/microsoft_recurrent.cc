// ONNX Runtime's layers of language models that carry a state from token to token. B is the batch, T the tokens, H the
// heads, and D and E the sizes of a head of keys and of values.

#include <optional>
#include <string>
#include <vector>

#include "graph/onnx/body_writer.h"
#include "graph/onnx/ragged_batch.h"
#include "graph/onnx/translations.h"
#include "graph/ops/attention/heads.h"
#include "graph/ops/counting.h"
#include "graph/ops/formula.h"

namespace upflow::onnx {
namespace {

using Exprs = std::vector<Expr>;

// ---- Causal convolutions ----

struct Convolved {
  Expr result;   // [B, channels, T]
  Expr history;  // The state, and then the tokens.
  int64_t state_length;
};

Expr Swapped(BodyWriter& b, Expr x) { return b.Transpose(x, {0, 2, 1}); }

// `x` and `state` have their channels first. Without a state, zeros precede the tokens.
Convolved Convolve(BodyWriter& b, Expr x, Expr bias, Expr state) {
  enum class Activation : uint8_t { kNone, kSilu, kSwish };
  const Expr weights = Widened(b, b.Input(1));
  const int64_t dilation = b.read().Count("dilation", 1);
  const int64_t channels = b.FixedExtent(weights, 0);
  const int64_t length = (b.FixedExtent(weights, 2) - 1) * dilation;
  const Expr shape = b.List({b.Extent(x, 0), b.Ints({channels, length})});
  state = state ? ReshapedTo(b, state, shape) : b.Op("Expand", {Like(b, x, 0), shape});
  const Expr history = b.Op("Concat", {state, x}, {{"axis", 2}});
  Expr y = b.Op("Conv", {Widened(b, history), weights, Widened(b, bias)},
                {{"dilations", Extents{dilation}}, {"group", channels}});
  if (b.read().Choice<Activation>("activation", {"none", "silu", "swish"}) != Activation::kNone)
    y = b.Op("Mul", {y, b.Op("Sigmoid", {y})});
  return {b.Cast(y, b.dtype(x)), history, length};
}

// With the channels last, they may be several axes.
void TranslateCausalConvWithState(BodyWriter& b) {
  // ONNX Runtime has these only on CUDA.
  b.RequireDefault("ndim", 1);
  b.RequireDefault("state_channels_last", -1);
  for (const char* name :
       {"input_channel_offset", "input_channels", "state_length", "state_update_capacity", "state_window"}) {
    b.RequireDefault(name, 0);
  }
  const bool channels_last = b.read().Flag("channels_last");
  const Expr x = b.Input(0);
  const auto inward = [&](Expr each) {
    return each && channels_last ? Swapped(b, b.Reshape(each, {0, 0, b.FixedExtent(b.Input(1), 0)})) : each;
  };
  const auto outward = [&](Expr each) {
    if (!channels_last) return each;
    return b.Op("Reshape", {Swapped(b, each), b.List({b.Ints({0, 0}), b.Op("Shape", {x}, {{"start", 2}})})});
  };
  const Expr tokens = inward(x);
  const auto [y, history, length] = Convolve(b, tokens, b.OptionalInput(2), inward(b.OptionalInput(3)));
  b.Output(0, outward(y));
  const Expr latest = b.Slice(history, 2, b.Ints({length > 0 ? -length : INT64_MAX}), b.Ints({INT64_MAX}));
  b.Output(1, outward(latest));
}

void TranslateVarlenCausalConv(BodyWriter& b) {
  b.RequireDefault("delta_offset", 0);
  b.RequireDefault("group_size", 1);
  const RaggedBatch batch(b, b.Input(2), b.Input(0));
  const Expr tokens = batch.Padded(b.Input(0));
  const auto [y, history, length] = Convolve(b, Swapped(b, tokens), b.OptionalInput(3), b.Input(4));
  b.Output(0, batch.Packed(Swapped(b, y)));
  b.Output(1, Swapped(b, RowsFrom(b, Swapped(b, history), batch.lengths(), length)));
  const Capture capture(b, 5, batch.lengths());
  if (b.wants_output(2)) b.Output(2, capture.Of(tokens, b.Real(0, b.dtype(tokens))));
}

// ---- Linear attention ----

// [B, T, H, D] with each head repeated in a row, up to `heads`.
Expr RepeatHeads(BodyWriter& b, Expr x, int64_t heads) {
  const Type type = b.type(x);
  if (b.RankOf(x) == 4 && type[2] == heads) return x;
  // This fails unless the heads divide.
  return b.Op("Gather", {x, b.Op("Div", {UpTo(b, b.Int(heads)), b.Op("Div", {b.Int(heads), b.Extent(x, 2)})})},
              {{"axis", 2}});
}

// Unlike ONNX's operator of this name, it may have fewer heads of queries and keys than of values.
void TranslateLinearAttention(BodyWriter& b) {
  b.RequireDefault("state_window", 0);
  int64_t query_heads = b.read().Count("q_num_heads");
  const int64_t heads = b.read().Count("kv_num_heads");
  Exprs inputs;
  for (size_t input = 0; input < 6; ++input) inputs.push_back(b.OptionalInput(input));
  const auto width = [&](size_t input) {
    const Type type = b.type(inputs[input]);
    return type.shape && type.rank() == 3 && type[2].is_static() ? type[2].value() : 0;
  };
  const auto repeat = [&](size_t input, int64_t given) {
    inputs[input] = MergeHeads(b, RepeatHeads(b, SplitHeads(b, inputs[input], given), heads));
  };
  if (const int64_t size = width(0) / query_heads; size > 0 && width(1) >= size && width(1) / size < heads)
    repeat(1, width(1) / size);
  if (query_heads < heads) {
    repeat(0, query_heads);
    query_heads = heads;
  }
  BodyWriter::Settings settings = b.PassOn({"chunk_size", "kv_num_heads", "scale", "update_rule"});
  settings.push_back({"q_num_heads", query_heads});
  const Exprs results = b.Expand("LinearAttention", inputs, 2, settings);
  b.Output(0, results[0]);
  b.Output(1, results[1]);
}

void TranslateLinearAttentionGate(BodyWriter& b) {
  const Expr rate = b.Op("Softplus", {b.Op("Add", {Widened(b, b.Input(0)), b.Input(1)})});
  OutputLikeInput(b, b.Op("Mul", {b.Input(2), rate}));
  if (b.has_input(3)) b.Output(1, b.Op("Sigmoid", {b.Input(3)}));
}

// ---- GatedDeltaNet ----

// Each is [tokens..., H, D or E or 1], in float32. The last two are optional, and the decay is a logarithm.
struct DeltaOperands {
  Expr query, key, value, decay, rate;
};

// The state, [B, H, E, D], tells how a packed input is divided.
DeltaOperands UnpackDeltaInput(BodyWriter& b) {
  const int64_t heads = b.FixedExtent(b.Input(6), 1);
  const int64_t value_size = b.FixedExtent(b.Input(6), 2);
  const int64_t key_size = b.FixedExtent(b.Input(6), 3);
  const int64_t key_width = (b.FixedExtent(b.Input(0), -1) - heads * value_size) / 2;
  const Exprs parts = b.OpWithOutputs(
      "Split", {Widened(b, b.Input(0)), b.Ints({key_width, key_width, heads * value_size})}, 3, {{"axis", -1}});
  const auto by_head = [&](Expr x, int64_t count, int64_t size) {
    return ops::ReshapeTo(b, x, {b.Op("Shape", {x}, {{"end", -1}}), b.Ints({count, size})});
  };
  return {by_head(parts[0], key_width / key_size, key_size), by_head(parts[1], key_width / key_size, key_size),
          by_head(parts[2], heads, value_size)};
}

Expr ActivatedDecay(BodyWriter& b, Expr raw, int64_t heads) {
  enum class Gate : uint8_t { kNone, kSoftplus, kQwen, kSigmoid, kKda };
  const Gate gate = b.read().Choice<Gate>("gate_activation", {"none", "softplus", "qwen", "sigmoid", "kda"});
  const float lowest = b.read().Float("gate_lower_bound", -5);
  if (gate == Gate::kNone || !raw) return raw;
  const Expr speed = b.Op("Exp", {b.Reshape(b.Input(7), {heads, 1})});
  const Expr biased = b.Op("Add", {raw, b.Reshape(b.Input(8), {heads, -1})});
  if (gate >= Gate::kSigmoid) return Times(b, b.Op("Sigmoid", {b.Op("Mul", {speed, biased})}), lowest);
  return b.Op("Mul", {b.Op("Neg", {speed}), b.Op("Softplus", {biased})});
}

DeltaOperands ReadDeltaOperands(BodyWriter& b) {
  DeltaOperands in = b.has_input(1)
                         ? DeltaOperands{Widened(b, b.Input(0)), Widened(b, b.Input(1)), Widened(b, b.Input(2))}
                         : UnpackDeltaInput(b);
  for (Expr* x : {&in.query, &in.key}) {
    if (!b.read().Flag("qk_l2_norm")) break;
    *x = b.Op("Div", {*x, b.Op("Sqrt", {Plus(b, Reduced(b, "ReduceSum", b.Op("Mul", {*x, *x}), {-1}), 1e-12)})});
  }
  const auto gate = [&](size_t input) {
    const Expr x = Widened(b, b.OptionalInput(input));
    return x && b.RankOf(x) < b.RankOf(in.value) ? b.Op("Unsqueeze", {x, b.Ints({-1})}) : x;
  };
  in.decay = ActivatedDecay(b, gate(4), b.FixedExtent(in.value, -2));
  in.rate = gate(5);
  if (b.read().Choice<bool>("beta_activation", {"none", "sigmoid"}) && in.rate) in.rate = b.Op("Sigmoid", {in.rate});
  return in;
}

// Output 2 has the decays, the keys and the deltas of the first tokens, with which a caller can replay them. `state` is
// [B, H, D, E].
void OutputTransitions(BodyWriter& b, const DeltaOperands& in, Expr state, const Capture& capture) {
  const int64_t heads = b.FixedExtent(in.value, 2);
  const Expr factors =
      in.decay ? b.Op("Exp", {in.decay})
               : b.Op("Expand", {b.Real(1), b.List({b.Op("Shape", {in.value}, {{"end", 3}}), b.Ints({1})})});
  const Expr keys = RepeatHeads(b, in.key, heads);
  Exprs deltas = {b.Slice(in.value, 1, b.Ints({0}), b.Ints({0}))};
  for (int64_t token = 0; token < capture.capacity(); ++token) {
    const auto own = [&](Expr x, int64_t new_axis) {
      return b.Op("Unsqueeze", {b.Pick(Resized(b, x, 1, b.Ints({capture.capacity()})), 1, token), b.Ints({new_axis})});
    };
    state = b.Op("Mul", {state, own(factors, 3)});
    Expr delta = own(in.value, 2);
    if (in.rate) delta = b.Op("Mul", {own(in.rate, 2), b.Op("Sub", {delta, b.Op("MatMul", {own(keys, 2), state})})});
    state = b.Op("Add", {state, b.Op("Mul", {own(keys, 3), delta})});
    deltas.push_back(SwapHeadsAndTokens(b, delta));
  }
  Exprs parts;
  for (const Expr x : {factors, in.key, b.Op("Concat", deltas, {{"axis", 1}})})
    parts.push_back(b.Op("Flatten", {capture.Of(x, b.Real(0))}));
  const Expr all = b.Op("Concat", parts, {{"axis", 1}});
  b.Output(2, b.has_input(10) ? b.Op("Where", {b.Cast(b.Input(10), DType::kBool), all, b.Real(0)}) : all);
}

// The tokens are [B, T], or one list that offsets or the state's batch divide. Padding leaves the state as it is.
void TranslateGatedDeltaNet(BodyWriter& b) {
  DeltaOperands in = ReadDeltaOperands(b);
  const int64_t heads = b.FixedExtent(in.value, -2);
  const Expr result_shape = b.Op("Shape", {in.value});
  std::optional<RaggedBatch> ragged;
  if (b.has_input(3)) ragged.emplace(b, b.Input(3), in.value);
  for (Expr* x : {&in.query, &in.key, &in.value, &in.decay, &in.rate}) {
    if (!*x || b.RankOf(*x) != 3) continue;
    *x = ragged ? ragged->Padded(*x)
                : ops::ReshapeTo(b, *x,
                                 {b.Extent(b.Input(6), 0), b.Op("Div", {b.Extent(*x, 0), b.Extent(b.Input(6), 0)}),
                                  b.Op("Shape", {*x}, {{"start", 1}})});
  }
  const Expr state = b.has_input(6) ? b.Transpose(b.Input(6), {0, 1, 3, 2})
                                    : b.Op("Expand", {b.Real(0), b.List({b.Extent(in.key, 0), b.Ints({heads}),
                                                                         b.Extent(in.key, 3), b.Extent(in.value, 3)})});
  const auto merged = [&](Expr x) { return x ? MergeHeads(b, RepeatHeads(b, x, heads)) : x; };
  BodyWriter::Settings settings = b.PassOn({"chunk_size", "scale", "update_rule"});
  settings.insert(settings.end(), {{"kv_num_heads", heads}, {"q_num_heads", heads}});
  const Exprs results = b.Expand(
      "LinearAttention", {merged(in.query), merged(in.key), merged(in.value), state, merged(in.decay), merged(in.rate)},
      2, settings);
  OutputLikeInput(b, ReshapedTo(b, ragged ? ragged->Packed(results[0]) : results[0], result_shape));
  b.Output(1, b.Transpose(results[1], {0, 1, 3, 2}));
  b.IgnoreInputs({10});
  const Capture capture(b, 9, ragged ? ragged->lengths() : b.Op("Expand", {b.Extent(in.key, 1), b.Extent(in.key, 0)}));
  if (b.wants_output(2)) OutputTransitions(b, in, state, capture);
}

constexpr Translation kOps[] = {
    {"CausalConvWithState", TranslateCausalConvWithState},
    {"GatedDeltaNet", TranslateGatedDeltaNet},
    {"LinearAttention", TranslateLinearAttention},
    {"LinearAttentionGate", TranslateLinearAttentionGate},
    {"VarlenCausalConvWithState", TranslateVarlenCausalConv},
};

}  // namespace

std::span<const Translation> RecurrentTranslations() { return kOps; }

}  // namespace upflow::onnx
