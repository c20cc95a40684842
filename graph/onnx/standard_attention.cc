// ONNX's own Attention and RotaryEmbedding. Their function bodies would hide from the backends what they are, and add
// masks in a way that hides no NaN. Shapes are named as in graph/ops/attention/heads.h.

#include <cmath>

#include "graph/onnx/body_writer.h"
#include "graph/onnx/translations.h"
#include "graph/ops/attention/attention.h"
#include "graph/ops/attention/heads.h"
#include "graph/ops/attention/rotary.h"

namespace upflow::onnx {
namespace {

// Whether input 0 is [B, S, H * D], which an attribute must then divide.
bool HasMergedHeads(BodyWriter& b, std::string_view heads) {
  const Type type = b.type(b.Input(0));
  return type.shape ? type.rank() == 3 : b.read().Int(heads, 0) > 0;
}

// Softmax is never less exact than float32.
DType WorkingType(BodyWriter& b) {
  const DType query = b.dtype(b.Input(0));
  const DType value = b.dtype(b.Input(2));
  const DType softmax = b.read().ElementType("softmax_precision", query);
  if (!IsFloat(query) || !IsFloat(value) || !IsFloat(softmax)) b.Fail(InvalidModel("it computes only with floats"));
  if (query == DType::kFloat64 || value == DType::kFloat64 || softmax == DType::kFloat64) return DType::kFloat64;
  return query == value ? query : DType::kFloat32;
}

ops::Attention ReadAttention(ops::AttributeReader& read) {
  const int64_t stage = read.Int("qk_matmul_output_mode", 0);
  if (stage < 0 || stage > 3) read.Fail(InvalidModel("qk_matmul_output_mode is {}, but must be 0 to 3", stage));
  ops::Attention op{.scoring = {.scale = read.OptionalFloat("scale"),
                                .soft_cap = std::abs(read.Float("softcap", 0)),
                                .left_window = read.Int("left_window_size", ops::Scoring::kUnbounded),
                                .right_window = read.Int("right_window_size", ops::Scoring::kUnbounded)},
                    .zeroes = ops::Attention::Zeroes::kEmptyRows,
                    .scores_after = static_cast<ops::Attention::Stage>(stage & 3)};
  if (read.Flag("is_causal")) op.scoring.right_window = 0;
  return op;
}

void TranslateAttention(BodyWriter& b) {
  ops::Attention op = ReadAttention(b.read());
  const DType dtype = WorkingType(b);
  const bool is_merged = HasMergedHeads(b, "q_num_heads");
  b.read().Ignore({"q_num_heads", "kv_num_heads"});
  const auto operand = [&](size_t input, std::string_view heads) {
    return is_merged ? ops::SplitHeads(b, b.Input(input), b.read().Count(heads)) : b.Input(input);
  };
  const bool has_past = b.has_input(4) || b.has_input(5);
  // Also gives the output that is their cache.
  const auto keys_or_values = [&](size_t input) {
    const Expr fresh = operand(input, "kv_num_heads");
    Expr present = is_merged ? ops::SwapHeadsAndTokens(b, fresh) : fresh;
    if (has_past) present = b.Op("Concat", {b.Input(input + 3), present}, {{"axis", int64_t{2}}});
    b.Output(input, present);
    return b.Cast(has_past ? present : fresh, dtype);
  };
  op.query_heads_inner = op.result_heads_inner = is_merged;
  op.key_heads_inner = op.value_heads_inner = is_merged && !has_past;
  ops::Attention::Operands in{.query = b.Cast(operand(0, "q_num_heads"), dtype),
                              .key = keys_or_values(1),
                              .value = keys_or_values(2),
                              .lengths = b.OptionalInput(6)};

  // A short mask hides the keys beyond it.
  const Expr mask = b.OptionalInput(3);
  const Expr keys = b.Extent(in.key, op.key_heads_inner ? 1 : 2);
  if (mask && b.dtype(mask) == DType::kBool) {
    in.mask = ops::Resized(b, mask, -1, keys);
  } else {
    in.bias = ops::Resized(b, b.Cast(mask, dtype), -1, keys, -HUGE_VAL);
  }
  if (has_past) {
    in.starts = b.Extent(b.Input(4), 2);
  } else if (in.lengths) {
    in.starts = b.Op("Sub", {b.Cast(in.lengths, DType::kInt64), b.Extent(in.query, is_merged ? 1 : 2)});
  }

  const std::vector<Expr> results = op.Write(b, in, b.wants_output(3) ? 2 : 1);
  const DType result_type = b.dtype(b.Input(0));
  b.Output(0, b.Cast(is_merged ? ops::MergeHeads(b, results[0]) : results[0], result_type));
  if (b.wants_output(3)) b.Output(3, b.Cast(results[1], result_type));
}

void TranslateRotaryEmbedding(BodyWriter& b) {
  const bool is_merged = HasMergedHeads(b, "num_heads");
  b.read().Ignore({"num_heads"});
  const Expr x = is_merged ? ops::SplitHeads(b, b.Input(0), b.read().Count("num_heads")) : b.Input(0);
  const int64_t turned = b.read().Int("rotary_embedding_dim", 0);
  const Expr pairs = b.Op("Div", {turned != 0 ? b.Ints({turned}) : b.Extent(x, 3), b.Int(2)});
  const auto rows = [&](size_t input) {
    const Expr table = b.has_input(3) ? b.Op("Gather", {b.Input(input), b.Input(3)}) : b.Input(input);
    // A table of another width is refused here, and does not quietly turn more or less.
    const Expr checked = ops::ReshapeTo(b, table, {b.Extent(table, 0), b.Extent(table, 1), pairs});
    return b.Op("Unsqueeze", {checked, b.Ints({is_merged ? 2 : 1})});
  };
  const Expr y = ops::Rotary{.interleaved = b.read().Flag("interleaved")}.Write(b, x, rows(1), rows(2));
  b.Output(0, is_merged ? ops::MergeHeads(b, y) : y);
}

constexpr Translation kOps[] = {
    {.name = "Attention", .translate = TranslateAttention, .domain = "", .first_opset = 23},
    {.name = "RotaryEmbedding", .translate = TranslateRotaryEmbedding, .domain = "", .first_opset = 23},
};

}  // namespace

std::span<const Translation> StandardAttentionTranslations() { return kOps; }

}  // namespace upflow::onnx
