#include "graph/ops/attention/attention.h"

#include <algorithm>
#include <cmath>
#include <string>
#include <utility>

#include "graph/ops/attention/heads.h"

namespace upflow::ops {
namespace {

// Beyond any extent, and small enough to add without overflow.
constexpr int64_t kFar = int64_t{1} << 60;
const std::initializer_list<std::string_view> kZeroes = {"none", "empty_rows", "all_nans"};
const std::initializer_list<std::string_view> kStages = {"product", "soft_cap", "masking", "softmax"};

int64_t ReadWindow(AttributeReader& read, std::string_view name) {
  const int64_t size = read.Int(name, Scoring::kUnbounded);
  if (size < Scoring::kUnbounded) read.Fail(InvalidModel("{} is {}, but must be -1 or more", name, size));
  return std::min(size, kFar);
}

Shape SwappedIf(bool heads_inner, Shape shape) {
  if (heads_inner) std::swap(shape[1], shape[2]);
  return shape;
}

Expr SwappedIf(Builder& b, bool heads_inner, Expr x) { return heads_inner ? SwapHeadsAndTokens(b, x) : x; }

// The heads that share one of `shared` become more rows of it, so that no key is copied.
Expr Stacked(Builder& b, Expr x, Expr shared) {
  const Expr rows = b.Op("Mul", {b.Extent(x, 2), b.Op("Div", {b.Extent(x, 1), b.Extent(shared, 1)})});
  return ReshapeTo(b, x, {b.Extent(x, 0), b.Extent(shared, 1), rows, b.Extent(x, 3)});
}

bool HeadsBroadcast(const Builder& b, Expr x, Expr to) {
  return x && to && (b.type(x)[1] == 1 || b.type(x)[1] == b.type(to)[1]);
}

Expr GroupedProduct(Builder& b, Expr left, Expr right) {
  if (HeadsBroadcast(b, right, left)) return b.Op("MatMul", {left, right});
  const Expr product = b.Op("MatMul", {Stacked(b, left, right), right});
  return ReshapeTo(b, product, {b.Extent(product, 0), b.Extent(left, 1), b.Extent(left, 2), b.Extent(product, 3)});
}

// Which keys each query sees; it broadcasts to [B, H, S, T].
Expr Visible(Builder& b, const Attention& op, Expr query, Expr value) {
  const auto by_item = [&](Attention::Input input) {
    return b.has_input(input) ? b.Reshape(b.Cast(b.Input(input), DType::kInt64), {-1, 1, 1, 1}) : Expr();
  };
  const Expr keys = b.Positions(value, 2);
  const Expr own = b.AddIfPresent(b.Op("Unsqueeze", {b.Positions(query, 2), b.Ints({1})}), by_item(Attention::kStarts));
  Expr visible = op.mask_fill ? Expr() : b.Input(Attention::kMask);
  if (const int64_t left = op.scoring.left_window; left != Scoring::kUnbounded) {
    visible = AndIfPresent(b, visible, b.Op("GreaterOrEqual", {keys, b.Op("Sub", {own, b.Int(left)})}));
  }
  if (const int64_t right = op.scoring.right_window; right != Scoring::kUnbounded) {
    visible = AndIfPresent(b, visible, b.Op("LessOrEqual", {keys, b.Op("Add", {own, b.Int(right)})}));
  }
  if (const Expr lengths = by_item(Attention::kLengths))
    visible = AndIfPresent(b, visible, b.Op("Less", {keys, lengths}));
  return visible;
}

// A weight of zero would not hide a NaN.
Expr WithoutUnseenRows(Builder& b, Expr value, Expr visible) {
  visible = b.Op("Expand", {visible, b.Ints({1, 1, 1, 1})});
  if (!HeadsBroadcast(b, visible, value)) {
    const Expr heads = b.Op("Max", {b.Extent(visible, 1), b.Extent(value, 1)});
    visible = Stacked(b, b.Op("Expand", {visible, b.List({b.Ints({1}), heads, b.Ints({1, 1})})}), value);
  }
  return b.Op("Where", {b.Transpose(Any(b, visible, 2), {0, 1, 3, 2}), value, b.Real(0, b.dtype(value))});
}

Expr Weights(Builder& b, Expr scores, Expr sinks, Attention::Zeroes zeroes) {
  const DType dtype = b.dtype(scores);
  Expr all = scores;
  if (sinks) {
    const Expr shape = b.List({b.Extent(scores, 0), b.Extent(scores, 1), b.Extent(scores, 2), b.Ints({1})});
    all = b.Op("Concat", {scores, b.Op("Expand", {b.Reshape(sinks, {-1, 1, 1}), shape})}, {{"axis", int64_t{3}}});
  }
  Expr weights = b.Op("Softmax", {all});
  if (zeroes != Attention::Zeroes::kNone) {
    const Expr is_zero = zeroes == Attention::Zeroes::kAllNans
                             ? b.Op("IsNaN", {weights})
                             : b.Op("Equal", {b.Op("ReduceMax", {all, b.Ints({3})}), b.Real(-HUGE_VAL, dtype)});
    weights = b.Op("Where", {is_zero, b.Real(0, dtype), weights});
  }
  return sinks ? b.Slice(weights, 3, b.Ints({0}), b.Extent(scores, 3)) : weights;
}

constexpr OpDef kOps[] = {Define<Attention>(
    {.name = "Attention", .domain = kUpflowDomain, .min_inputs = 3, .max_inputs = 8, .max_outputs = 2})};
const Registration kRegistration(kOps);

}  // namespace

Scoring Scoring::Parse(AttributeReader& read) {
  return {.scale = read.OptionalFloat("scale"),
          .soft_cap = read.Float("soft_cap", 0),
          .left_window = ReadWindow(read, "left_window"),
          .right_window = ReadWindow(read, "right_window")};
}

Attributes Scoring::ToAttributes() const {
  Attributes attributes;
  if (scale) attributes.Set("scale", *scale);
  if (soft_cap > 0) attributes.Set("soft_cap", soft_cap);
  if (has_window()) attributes.Set("left_window", left_window).Set("right_window", right_window);
  return attributes;
}

double Scoring::ScaleFor(int64_t head_size) const {
  return scale ? *scale : 1 / std::sqrt(std::max<double>(head_size, 1));
}

Scoring::KeyRange Scoring::Window(int64_t start, int64_t query, int64_t length) const {
  const int64_t position = std::clamp(start, -kFar, kFar) + query;
  return {.begin = left_window == kUnbounded ? 0 : std::clamp<int64_t>(position - left_window, 0, length),
          .end = right_window == kUnbounded ? length : std::clamp<int64_t>(position + right_window + 1, 0, length)};
}

Result<Attention> Attention::Parse(AttributeReader& read) {
  std::vector<int64_t> inner = read.Ints("heads_inner");
  if (inner.empty()) inner.resize(4);
  if (inner.size() != 4) return InvalidModel("heads_inner has {} flags, but needs 4", inner.size());
  Attention op{.scoring = Scoring::Parse(read),
               .query_heads_inner = inner[0] != 0,
               .key_heads_inner = inner[1] != 0,
               .value_heads_inner = inner[2] != 0,
               .result_heads_inner = inner[3] != 0,
               .mask_fill = read.OptionalFloat("mask_fill"),
               .zeroes = read.Choice<Zeroes>("zeroes", kZeroes),
               .scores_after = read.Choice<Stage>("scores_after", kStages)};
  if (op.HidesKeys(read.node())) op.zeroes = std::max(op.zeroes, Zeroes::kEmptyRows);
  return op;
}

Attributes Attention::ToAttributes() const {
  Attributes attributes = scoring.ToAttributes();
  attributes.Set("heads_inner",
                 std::vector<int64_t>{query_heads_inner, key_heads_inner, value_heads_inner, result_heads_inner});
  if (mask_fill) attributes.Set("mask_fill", *mask_fill);
  attributes.Set("zeroes", std::string(kZeroes.begin()[static_cast<int>(zeroes)]));
  attributes.Set("scores_after", std::string(kStages.begin()[static_cast<int>(scores_after)]));
  return attributes;
}

bool Attention::HidesKeys(const Node& node) const {
  return scoring.has_window() || node.input(kLengths) != kNoValue || (node.input(kMask) != kNoValue && !mask_fill);
}

std::vector<Expr> Attention::Write(Builder& b, const Operands& operands, size_t outputs) const {
  const auto& [query, key, value, bias, mask, starts, lengths, sinks] = operands;
  return b.OpWithOutputs("upflow.Attention",
                         {query, key, value, bias, mask, scoring.has_window() ? starts : Expr(), lengths, sinks},
                         outputs, ToAttributes().entries());
}

Result<Types> Attention::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireSameDType(context, {kQuery, kKey, kValue, kBias, kSinks}, kFloats));
  UF_RETURN_IF_ERROR(RequireDType(context, kMask, kBools));
  for (const Input input : {kStarts, kLengths}) UF_RETURN_IF_ERROR(RequireDType(context, input, kIndices));
  for (const Input input : {kQuery, kKey, kValue}) UF_RETURN_IF_ERROR(RequireRank(context, input, 4));
  const DType dtype = context.input(kQuery).dtype;
  if (!AllRanked(context)) return Types(2, {.dtype = dtype});

  const Shape query = SwappedIf(query_heads_inner, *context.input(kQuery).shape);
  const Shape key = SwappedIf(key_heads_inner, *context.input(kKey).shape);
  const Shape value = SwappedIf(value_heads_inner, *context.input(kValue).shape);
  UF_ASSIGN_OR_RETURN(Shape batch, BroadcastShapes({query[0]}, {key[0]}));
  UF_ASSIGN_OR_RETURN(batch, BroadcastShapes(batch, {value[0]}));
  UF_RETURN_IF_ERROR(RequireGroups(query[1], key[1], "key"));
  UF_RETURN_IF_ERROR(RequireGroups(query[1], value[1], "value"));
  UF_RETURN_IF_ERROR(context.Unify(query[3], key[3], "the head sizes of query and key").status());
  Dim keys = value[2];
  const bool may_be_one_key = !key[2].is_static() || key[2] == 1;
  if (!may_be_one_key || !(context.has_input(kBias) || context.has_input(kMask))) {
    UF_ASSIGN_OR_RETURN(keys, context.Unify(key[2], value[2], "the lengths of key and value"));
  }
  const Shape scores = {batch[0], query[1], query[2], keys};
  for (const auto& [input, what] : {std::pair(kBias, "the bias"), std::pair(kMask, "the mask")}) {
    if (context.has_input(input)) UF_RETURN_IF_ERROR(RequireBroadcastsTo(*context.input(input).shape, scores, what));
  }
  UF_RETURN_IF_ERROR(RequireList(context, kStarts, batch[0], "the list of starts"));
  UF_RETURN_IF_ERROR(RequireList(context, kLengths, batch[0], "the list of lengths"));
  UF_RETURN_IF_ERROR(RequireList(context, kSinks, query[1], "the list of sinks"));
  return Types{{.dtype = dtype, .shape = SwappedIf(result_heads_inner, {batch[0], query[1], query[2], value[3]})},
               {.dtype = dtype, .shape = scores}};
}

double Attention::Flops(const Work& work) const {
  if (work.output.empty()) return 0;
  const int64_t keys = work.inputs[kValue][value_heads_inner ? 1 : 2];
  return 2 * Work::Count(work.output.first(3)) * keys * (work.inputs[kQuery].back() + work.output.back());
}

void Attention::Decompose(Builder& b) const {
  // Scores overflow 16 bits easily.
  const DType dtype = b.dtype(b.Input(kQuery));
  const DType wide = dtype == DType::kFloat64 ? dtype : DType::kFloat32;
  const auto widened = [&](Input input) { return b.Cast(b.Input(input), wide); };
  const Expr query = SwappedIf(b, query_heads_inner, widened(kQuery));
  const Expr key = SwappedIf(b, key_heads_inner, widened(kKey));
  Expr value = SwappedIf(b, value_heads_inner, widened(kValue));
  const auto reach = [&](Stage stage, Expr scores) {
    if (stage == scores_after && b.wants_output(1)) b.Output(1, b.Cast(scores, dtype));
  };

  Expr scores = GroupedProduct(b, query, b.Transpose(key, {0, 1, 3, 2}));
  scores = scoring.scale ? b.Op("Mul", {scores, b.Real(*scoring.scale, wide)})
                         : b.Op("Div", {scores, b.Op("Sqrt", {b.Cast(b.Extent(query, 3), wide)})});
  scores = b.Op("Expand", {scores, b.List({b.Extent(value, 0), b.Ints({1, 1}), b.Extent(value, 2)})});
  reach(Stage::kProduct, scores);
  if (scoring.soft_cap > 0) {
    const Expr cap = b.Real(scoring.soft_cap, wide);
    scores = b.Op("Mul", {b.Op("Tanh", {b.Op("Div", {scores, cap})}), cap});
  }
  reach(Stage::kSoftCap, scores);
  if (mask_fill && b.has_input(kMask)) scores = b.Op("Where", {b.Input(kMask), scores, b.Real(*mask_fill, wide)});
  scores = b.AddIfPresent(scores, widened(kBias));
  if (HidesKeys(b.node())) {
    const Expr visible = Visible(b, *this, query, value);
    scores = b.Op("Where", {visible, scores, b.Real(-HUGE_VAL, wide)});
    value = WithoutUnseenRows(b, value, visible);
  }
  reach(Stage::kMasking, scores);
  const Expr weights = Weights(b, scores, widened(kSinks), zeroes);
  reach(Stage::kSoftmax, weights);
  b.Output(0, b.Cast(SwappedIf(b, result_heads_inner, GroupedProduct(b, weights, value)), dtype));
}

Status CheckValidLength(int64_t item, int64_t length, int64_t keys) {
  if (length >= 0 && length <= keys) return Ok();
  return OutOfRange("item {} has {} valid keys, but can have 0 to {}", item, length, keys);
}

Status RequireGroups(const Dim& heads, const Dim& shared_heads, std::string_view what) {
  if (heads == shared_heads || !heads.is_static() || !shared_heads.is_static()) return Ok();
  if (shared_heads.value() > 0 && heads.value() % shared_heads.value() == 0) return Ok();
  return InvalidModel("the {} has {} heads, which must divide the query's {}", what, shared_heads, heads);
}

Status RequireList(const InferContext& context, size_t input, const Dim& count, std::string_view what) {
  return context.has_input(input) ? RequireBroadcastsTo(*context.input(input).shape, {count}, what) : Ok();
}

}  // namespace upflow::ops
