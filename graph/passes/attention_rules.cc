// Recognises Softmax(scale * query key^T + mask) value, looking back from the last product.

#include <cmath>

#include "graph/ops/reduce.h"
#include "graph/passes/match.h"
#include "graph/passes/rules.h"

namespace upflow::passes {
namespace {

constexpr std::string_view kAttention = "ScaledDotProductAttention";
constexpr size_t kRank = 4;
constexpr int kLongestChain = 4;
constexpr size_t kMostAddends = 2;

// Adding a number below this to a float32 score is the same as putting the number in its place.
constexpr double kSwampsAnyScore = -1e30;

Permutation HeadSwap() { return {0, 2, 1, 3}; }

// What lies between the product of query and key and the product with the value.
struct Probabilities {
  const Node* product = nullptr;
  const Node* softmax = nullptr;
  const Node* selection = nullptr;  // A Where that puts a very negative constant in place of some scores.
  std::vector<ValueId> addends;
  ValueId empty_rows = kNoValue;  // Says which rows of probabilities are replaced by zeros.
  double scale = 1;
  bool nan_to_zero = false;
};

// The producer of a value that nothing else reads. Otherwise fusing would compute it twice.
const Node* SoleProducer(const Rewriter& graph, ValueId value, std::string_view op) {
  return graph.uses(value) == 1 ? graph.Producer(value, op) : nullptr;
}

bool Swamps(const Rewriter& graph, ValueId value) { return graph.Scalar(value).value_or(0) <= kSwampsAnyScore; }

bool MatchScores(const Rewriter& graph, ValueId scores, Probabilities& found) {
  found.scale = 1;
  found.selection = SoleProducer(graph, scores, "Where");
  if (found.selection != nullptr) {
    const bool first_is_fill = Swamps(graph, found.selection->inputs[1]);
    if (!first_is_fill && !Swamps(graph, found.selection->inputs[2])) return false;
    scores = found.selection->inputs[first_is_fill ? 2 : 1];
  }
  for (int step = 0; step < kLongestChain && graph.uses(scores) == 1; ++step) {
    const std::optional<WithScalar> scaled = MatchScaled(graph, scores);
    if (!scaled) break;
    found.scale *= scaled->scalar;
    scores = scaled->value;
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
  if (found.softmax == nullptr || rank < 1 || ops::Softmax::Parse(*found.softmax, rank)->begin + 1 != size_t(rank)) {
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

// A value of rank 4 with the factor's elements. Notes whether its heads are the inner axis.
ValueId EmitFactor(Rewriter& graph, Factor factor, std::vector<int64_t>& heads_inner) {
  if (factor.perm.size() < kRank) {
    Shape shape = *graph.shape(factor.source);
    shape.insert(shape.begin(), 1);
    factor.source = graph.EmitReshape(factor.source, shape);
    for (int64_t& axis : factor.perm) ++axis;
    factor.perm.insert(factor.perm.begin(), 0);
  }
  heads_inner.push_back(factor.perm == HeadSwap() ? 1 : 0);
  return heads_inner.back() != 0 ? factor.source : graph.EmitTranspose(factor.source, factor.perm);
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
std::optional<ValueId> EmitMask(Rewriter& graph, const Probabilities& found) {
  std::optional<ValueId> mask;
  if (found.selection != nullptr) {
    Node selection = *found.selection;
    selection.inputs[Swamps(graph, selection.inputs[1]) ? 2 : 1] = EmitZero(graph, graph.dtype(selection.outputs[0]));
    mask = graph.Emit(std::move(selection));
  }
  for (const ValueId addend : found.addends) {
    const ValueId narrow = Unexpanded(graph, addend);
    if (!IsFilledWith(graph, narrow, 0)) mask = mask ? graph.Emit("Add", {*mask, narrow}) : narrow;
  }
  return mask;
}

// The fused operator broadcasts neither heads nor keys. Exporters name the lengths of cached keys and values apart, so
// those are taken to be equal unless there is plainly one key; the operator's rule checks it on each run.
bool ShapesFit(const Rewriter& graph, const Node& scores, ValueId value, int rank) {
  if (graph.rank(scores.inputs[0]) != rank || graph.rank(scores.inputs[1]) != rank || graph.rank(value) != rank) {
    return false;
  }
  const Shape queries = *graph.shape(scores.inputs[0]);
  const Shape keys = *graph.shape(scores.inputs[1]);
  const Shape values = *graph.shape(value);
  const int heads = rank - 3;
  return queries[heads] == keys[heads] && keys[heads] == values[heads] &&
         (keys[rank - 1] != 1 || values[rank - 2] == 1);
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

  Node fused{
      .name = found->softmax->name, .domain = std::string(kUpflowDomain), .op = std::string(kAttention), .opset = 1};
  std::vector<int64_t> heads_inner;
  for (const Factor& factor : {query, key, value}) fused.inputs.push_back(EmitFactor(graph, factor, heads_inner));
  heads_inner.push_back(0);
  fused.inputs[0] = WidenQuery(graph, fused.inputs[0], heads_inner[0] != 0, *graph.shape(node.outputs[0]));
  if (const std::optional<ValueId> mask = EmitMask(graph, *found)) fused.inputs.push_back(*mask);
  fused.attributes.Set("scale", scale).Set("heads_inner", std::move(heads_inner));
  fused.attributes.Set("nan_to_zero", int64_t{found->nan_to_zero});
  ValueId result = graph.Emit(std::move(fused));
  if (rank < static_cast<int>(kRank)) result = graph.Emit("Squeeze", {result, EmitZero(graph, DType::kInt64, {1})});
  if (found->empty_rows == kNoValue) return result;
  return graph.Emit("Where", {found->empty_rows, EmitZero(graph, graph.dtype(node.outputs[0])), result});
}

ValueId AbsorbResultTranspose(Rewriter& graph, const Node& node) {
  const Node* producer = graph.Producer(node.inputs[0]);
  if (producer == nullptr || !producer->Is(kAttention, kUpflowDomain) || graph.uses(node.inputs[0]) != 1 ||
      PermutationOf(graph, node) != HeadSwap()) {
    return kNoValue;
  }
  Node fused = *producer;
  std::vector<int64_t> heads_inner = *fused.attributes.Ints("heads_inner");
  heads_inner.resize(4);
  heads_inner.back() = heads_inner.back() == 0 ? 1 : 0;
  fused.attributes.Set("heads_inner", std::move(heads_inner));
  return graph.Emit(std::move(fused));
}

constexpr Rule kRules[] = {{"MatMul", RecognizeAttention}, {"Transpose", AbsorbResultTranspose}};

}  // namespace

std::span<const Rule> AttentionRules() { return kRules; }

}  // namespace upflow::passes
