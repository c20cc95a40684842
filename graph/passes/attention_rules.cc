// Recognises Softmax(scale * query key^T + mask) value, looking back from the last product.

#include <algorithm>
#include <cmath>

#include "graph/ops/attention/attention.h"
#include "graph/ops/reduction/reduce.h"
#include "graph/passes/match.h"
#include "graph/passes/rules.h"

namespace upflow::passes {
namespace {

constexpr size_t kRank = 4;
constexpr int kLongestChain = 4;
constexpr size_t kMostAddends = 2;

Permutation HeadSwap() { return {0, 2, 1, 3}; }

// What lies between the product of query and key and the product with the value.
struct Probabilities {
  const Node* product = nullptr;
  const Node* softmax = nullptr;
  const Node* selection = nullptr;  // A Where that puts a constant in place of some scores.
  std::vector<ValueId> addends;
  ValueId empty_rows = kNoValue;  // Says which rows of probabilities are replaced by zeros.
  double scale = 1;
  double soft_cap = 0;
  bool nan_to_zero = false;
};

// The producer of a value that nothing else reads. Otherwise fusing would compute it twice.
const Node* SoleProducer(const Rewriter& graph, ValueId value, std::string_view op) {
  return graph.uses(value) == 1 ? graph.Producer(value, op) : nullptr;
}

// Steps back over the constant factors of `value`, and gives their product.
double PeelScales(const Rewriter& graph, ValueId& value) {
  double scale = 1;
  for (int step = 0; step < kLongestChain && graph.uses(value) == 1; ++step) {
    const std::optional<WithScalar> scaled = MatchScaled(graph, value);
    if (!scaled) break;
    scale *= scaled->scalar;
    value = scaled->value;
  }
  return scale;
}

bool MatchScores(const Rewriter& graph, ValueId scores, Probabilities& found) {
  found.selection = SoleProducer(graph, scores, "Where");
  if (found.selection != nullptr) {
    const bool first_is_fill = graph.Scalar(found.selection->inputs[1]).has_value();
    if (!first_is_fill && !graph.Scalar(found.selection->inputs[2])) return false;
    scores = found.selection->inputs[first_is_fill ? 2 : 1];
  }
  found.scale = PeelScales(graph, scores);
  found.soft_cap = 0;
  if (const Node* tanh = SoleProducer(graph, scores, "Tanh"); tanh != nullptr && found.scale > 0) {
    found.soft_cap = found.scale;
    scores = tanh->inputs[0];
    found.scale *= PeelScales(graph, scores);
  }
  found.product = SoleProducer(graph, scores, "MatMul");
  return found.product != nullptr;
}

// The scores with what is added to them, such as a position bias and then a mask.
bool MatchSum(const Rewriter& graph, ValueId value, Probabilities& found) {
  const Node* sum = SoleProducer(graph, value, "Add");
  if (sum == nullptr || found.addends.size() == kMostAddends) return MatchScores(graph, value, found);
  for (const auto& [rest, addend] : BothOrders(*sum)) {
    found.addends.push_back(addend);
    if (MatchSum(graph, rest, found)) return true;
    found.addends.pop_back();
  }
  return false;
}

std::optional<Probabilities> MatchProbabilities(const Rewriter& graph, ValueId value) {
  Probabilities found;
  if (const Node* cleaned = SoleProducer(graph, value, "Where")) {
    const Node* is_nan = SoleProducer(graph, cleaned->inputs[0], "IsNaN");
    const Shape condition = graph.shape(cleaned->inputs[0]).value_or(Shape());
    value = cleaned->inputs[2];
    found.nan_to_zero = is_nan != nullptr && is_nan->inputs[0] == value;
    if (!found.nan_to_zero) found.empty_rows = cleaned->inputs[0];
    const bool by_row = !condition.empty() && condition.back() == 1;
    if ((!found.nan_to_zero && !by_row) || graph.Scalar(cleaned->inputs[1]) != 0.0) return std::nullopt;
  }
  found.softmax = graph.uses(value) == (found.nan_to_zero ? 2 : 1) ? graph.Producer(value, "Softmax") : nullptr;
  const int rank = graph.rank(value);
  if (found.softmax == nullptr || rank < 1 || ops::As<ops::Softmax>(*found.softmax).axis.In(rank) + 1 != size_t(rank)) {
    return std::nullopt;
  }
  return MatchSum(graph, found.softmax->inputs[0], found) ? std::optional(found) : std::nullopt;
}

// A query, key or value: Transpose(source, perm) * scale.
struct Factor {
  ValueId source;
  Permutation perm;
  double scale = 1;
};

Factor Peel(Rewriter& graph, Factor factor, bool scales_too) {
  for (int step = 0; step < kLongestChain; ++step) {
    const Node* transpose = graph.Producer(factor.source, "Transpose");
    const std::optional<WithScalar> scaled =
        scales_too ? MatchScaled(graph, SourceOfView(graph, factor.source)) : std::nullopt;
    if (transpose != nullptr && graph.rank(transpose->inputs[0]) >= 0) {
      factor.perm = Compose(PermutationOf(graph, *transpose), factor.perm);
      factor.source = transpose->inputs[0];
    } else if (scaled) {
      const ValueId unscaled = graph.EmitReshape(scaled->value, *graph.shape(factor.source));
      if (unscaled == kNoValue) break;
      factor.scale *= scaled->scalar;
      factor.source = unscaled;
    }
  }
  return factor;
}

ValueId EmitZero(Rewriter& graph, DType dtype, Extents dims = {}) {
  return graph.AddConstant(Tensor::FromDoubles(dtype, std::move(dims), std::array{0.0}));
}

// Keys or values without the copies that exporters make of each head, one for each head of the query that it serves.
ValueId WithoutRepeats(Rewriter& graph, ValueId value) {
  const Node* expand = graph.Producer(SourceOfView(graph, value), "Expand");
  if (expand == nullptr || graph.rank(expand->inputs[0]) != kRank + 1) return value;
  const Shape one = *graph.shape(expand->inputs[0]);
  const Dim copies = graph.shape(expand->outputs[0]).value_or(one)[2];
  if (one[2] != 1 || graph.shape(expand->outputs[0]) != Shape{one[0], one[1], copies, one[3], one[4]} ||
      graph.shape(value) != Shape{one[0], one[1] * copies, one[3], one[4]}) {
    return value;
  }
  const ValueId shared = graph.EmitReshape(expand->inputs[0], {one[0], one[1], one[3], one[4]});
  return shared != kNoValue ? shared : value;
}

// A value of rank 4 with the factor's elements. Notes whether its heads are the inner axis.
ValueId EmitFactor(Rewriter& graph, Factor factor, bool& heads_inner) {
  if (factor.perm.size() < kRank) {
    Shape shape = *graph.shape(factor.source);
    shape.insert(shape.begin(), 1);
    factor.source = graph.EmitReshape(factor.source, shape);
    for (int64_t& axis : factor.perm) ++axis;
    factor.perm.insert(factor.perm.begin(), 0);
  }
  heads_inner = factor.perm == HeadSwap();
  return heads_inner ? factor.source : graph.EmitTranspose(factor.source, factor.perm);
}

// The fused operator does not let a mask widen the result, so the query does that. Where the shapes prove that there is
// nothing to widen, this adds no node.
ValueId WidenQuery(Rewriter& graph, ValueId query, bool heads_inner, Shape result) {
  if (query == kNoValue) return kNoValue;
  if (result.size() < kRank) result.insert(result.begin(), 1);
  Shape shape = {result[0], 1, 1, 1};
  shape[heads_inner ? 1 : 2] = result[2];
  return graph.EmitExpand(query, shape);
}

// All that is added to the scores, as one value. Nothing if there is none.
std::optional<ValueId> EmitBias(Rewriter& graph, const Probabilities& found) {
  std::optional<ValueId> bias;
  for (const ValueId addend : found.addends) {
    const ValueId narrow = Unexpanded(graph, addend);
    if (!IsFilledWith(graph, narrow, 0)) bias = bias ? graph.Emit("Add", {*bias, narrow}) : narrow;
  }
  return bias;
}

// Where the selection keeps a score. Notes what it puts in place of the others.
ValueId EmitMask(Rewriter& graph, const Node& selection, std::optional<float>& fill) {
  const bool first_is_fill = graph.Scalar(selection.inputs[1]).has_value();
  fill = *graph.Scalar(selection.inputs[first_is_fill ? 1 : 2]);
  const ValueId condition = Unexpanded(graph, selection.inputs[0]);
  return first_is_fill ? graph.Emit("Not", {condition}) : condition;
}

// The fused operator does not broadcast the query's heads.
bool ShapesFit(const Rewriter& graph, const Node& scores, ValueId value, int rank) {
  if (graph.rank(scores.inputs[0]) != rank || graph.rank(scores.inputs[1]) != rank || graph.rank(value) != rank) {
    return false;
  }
  const Shape queries = *graph.shape(scores.inputs[0]);
  const Shape keys = *graph.shape(scores.inputs[1]);
  const Shape values = *graph.shape(value);
  const int heads = rank - 3;
  return queries[heads] == keys[heads] && keys[heads] == values[heads];
}

ValueId RecognizeAttention(Rewriter& graph, const Node& node) {
  const int rank = graph.rank(node.outputs[0]);
  if ((rank != 3 && rank != kRank) || !IsAtMostFloat32(graph.dtype(node.outputs[0]))) return kNoValue;
  const std::optional<Probabilities> found = MatchProbabilities(graph, node.inputs[0]);
  if (!found || !ShapesFit(graph, *found->product, node.inputs[1], rank)) return kNoValue;

  const Factor query = Peel(graph, {found->product->inputs[0], IdentityPermutation(rank)}, /*scales_too=*/true);
  const Factor key = Peel(graph, {found->product->inputs[1], MatrixTransposition(rank)}, /*scales_too=*/true);
  const Factor value = Peel(graph, {node.inputs[1], IdentityPermutation(rank)}, /*scales_too=*/false);
  const auto scale = static_cast<float>(found->scale * query.scale * key.scale);
  if (!std::isnormal(scale)) return kNoValue;

  using enum ops::Attention::Zeroes;
  ops::Attention op{.scoring = {.scale = scale, .soft_cap = static_cast<float>(found->soft_cap)},
                    .zeroes = found->nan_to_zero ? kAllNans : kNone};
  const auto emit_shared = [&](Factor factor, bool& heads_inner) {
    if (factor.perm == IdentityPermutation(kRank)) factor.source = WithoutRepeats(graph, factor.source);
    return EmitFactor(graph, factor, heads_inner);
  };
  Node fused{.name = found->softmax->name,
             .domain = std::string(kUpflowDomain),
             .op = "Attention",
             .opset = 1,
             .inputs = {EmitFactor(graph, query, op.query_heads_inner), emit_shared(key, op.key_heads_inner),
                        emit_shared(value, op.value_heads_inner)}};
  fused.inputs[0] = WidenQuery(graph, fused.inputs[0], op.query_heads_inner, *graph.shape(node.outputs[0]));
  const std::optional<ValueId> bias = EmitBias(graph, *found);
  const bool has_mask = found->selection != nullptr;
  if (bias || has_mask) fused.inputs.push_back(bias.value_or(kNoValue));
  if (has_mask) fused.inputs.push_back(EmitMask(graph, *found->selection, op.mask_fill));
  fused.attributes = op.ToAttributes();
  ValueId result = graph.Emit(std::move(fused), /*absent_inputs=*/has_mask && !bias ? 1 : 0);
  if (rank < static_cast<int>(kRank)) result = graph.Emit("Squeeze", {result, EmitZero(graph, DType::kInt64, {1})});
  if (found->empty_rows == kNoValue) return result;
  return graph.Emit("Where", {found->empty_rows, EmitZero(graph, graph.dtype(node.outputs[0])), result});
}

ValueId AbsorbResultTranspose(Rewriter& graph, const Node& node) {
  const Node* producer = graph.Producer(node.inputs[0]);
  if (producer == nullptr || !producer->Is("Attention", kUpflowDomain) || producer->outputs.size() > 1 ||
      graph.uses(node.inputs[0]) != 1 || PermutationOf(graph, node) != HeadSwap()) {
    return kNoValue;
  }
  Node fused = *producer;
  ops::Attention op = *ops::Parse<ops::Attention>(fused);
  op.result_heads_inner = !op.result_heads_inner;
  fused.attributes = op.ToAttributes();
  return graph.Emit(std::move(fused), std::ranges::count(producer->inputs, kNoValue));
}

constexpr Rule kRules[] = {{"MatMul", RecognizeAttention}, {"Transpose", AbsorbResultTranspose}};

}  // namespace

std::span<const Rule> AttentionRules() { return kRules; }

}  // namespace upflow::passes
