// Recognises LayerNormalization and RMSNormalization in steps: the normalisation itself, with a scale of ones; then the
// true scale; then the bias.

#include <algorithm>

#include "graph/ops/reduction/reduce.h"
#include "graph/passes/folding.h"
#include "graph/passes/match.h"
#include "graph/passes/rules.h"

namespace upflow::passes {
namespace {

// A mean that keeps the rank and spans all the axes from `axis` on.
struct TrailingMean {
  ValueId data;
  int64_t axis;
  bool operator==(const TrailingMean&) const = default;
};

std::optional<TrailingMean> MatchTrailingMean(const Rewriter& graph, ValueId value) {
  const Node* mean = graph.Producer(value, "ReduceMean");
  if (mean == nullptr) return std::nullopt;
  const int rank = graph.rank(mean->inputs[0]);
  const std::optional<Tensor> axes = graph.Constant(mean->input(1));
  if (rank < 1 || (mean->input(1) != kNoValue && !axes)) return std::nullopt;
  const auto reduce = ops::As<ops::Reduce>(*mean);
  const Result<Extents> reduced = reduce.AxesOf(rank, axes ? axes->ToInts() : Extents());
  if (!reduced.ok() || !reduce.keep_dims || reduced->empty() || reduced->front() + std::ssize(*reduced) != rank) {
    return std::nullopt;
  }
  return TrailingMean{mean->inputs[0], reduced->front()};
}

// x, if `value` is x to the power of a constant `exponent`.
ValueId BaseOfPower(const Rewriter& graph, ValueId value, double exponent) {
  const Node* power = graph.Producer(value, "Pow");
  const bool matches = power != nullptr && graph.Scalar(power->inputs[1]) == exponent &&
                       graph.rank(power->inputs[1]) <= graph.rank(power->inputs[0]);
  return matches ? power->inputs[0] : kNoValue;
}

ValueId BaseOfSquare(const Rewriter& graph, ValueId value) {
  const Node* product = graph.Producer(value, "Mul");
  return product != nullptr && product->inputs[0] == product->inputs[1] ? product->inputs[0]
                                                                        : BaseOfPower(graph, value, 2);
}

ValueId BaseOfRoot(const Rewriter& graph, ValueId value) {
  const Node* root = graph.Producer(value, "Sqrt");
  return root != nullptr ? root->inputs[0] : BaseOfPower(graph, value, 0.5);
}

ValueId BaseOfInverseRoot(const Rewriter& graph, ValueId value) {
  if (const Node* inverse = graph.Producer(value, "Reciprocal")) return BaseOfRoot(graph, inverse->inputs[0]);
  const Node* quotient = graph.Producer(value, "Div");
  if (quotient != nullptr && graph.Scalar(quotient->inputs[0]) == 1.0) return BaseOfRoot(graph, quotient->inputs[1]);
  return BaseOfPower(graph, value, -0.5);
}

// Replaces data / Sqrt(radicand), if the radicand is the mean square of the data plus a constant.
ValueId Normalize(Rewriter& graph, ValueId data, ValueId radicand) {
  const std::optional<WithScalar> padded = MatchShifted(graph, radicand);
  const std::optional<TrailingMean> mean = padded ? MatchTrailingMean(graph, padded->value) : std::nullopt;
  if (!mean || BaseOfSquare(graph, mean->data) != data || !IsAtMostFloat32(graph.dtype(data))) return kNoValue;
  const Shape shape = *graph.shape(data);
  const std::optional<Extents> extents = StaticExtents(std::span(shape).subspan(mean->axis));
  if (!extents || CountOf(*extents) > kLargestSmallTensor) return kNoValue;

  const Node* difference = graph.Producer(data, "Sub");
  const bool centred = difference != nullptr && MatchTrailingMean(graph, difference->inputs[1]) ==
                                                    TrailingMean{difference->inputs[0], mean->axis};
  const Tensor ones = Tensor::FromDoubles(graph.dtype(data), *extents, std::vector(CountOf(*extents), 1.0));
  Attributes attributes;
  attributes.Set("axis", mean->axis - std::ssize(shape)).Set("epsilon", static_cast<float>(padded->scalar));
  return graph.Emit(centred ? "LayerNormalization" : "RMSNormalization",
                    {centred ? difference->inputs[0] : data, graph.AddConstant(ones)}, std::move(attributes));
}

ValueId NormalizeQuotient(Rewriter& graph, const Node& node) {
  return Normalize(graph, node.inputs[0], BaseOfRoot(graph, node.inputs[1]));
}

ValueId NormalizeProduct(Rewriter& graph, const Node& node) {
  for (const auto& [data, factor] : BothOrders(node)) {
    const ValueId norm = Normalize(graph, data, BaseOfInverseRoot(graph, factor));
    if (norm != kNoValue) return norm;
  }
  return kNoValue;
}

// A normalisation that has no bias yet, and whose result has one reader.
const Node* MatchOpenNorm(const Rewriter& graph, ValueId value) {
  const Node* norm = graph.Producer(value);
  const bool open = norm != nullptr && (norm->Is("LayerNormalization") || norm->Is("RMSNormalization")) &&
                    norm->inputs.size() == 2 && graph.uses(value) == 1;
  return open ? norm : nullptr;
}

// `norm` with `parameter` as an input, if that has the shape of its scale apart from leading ones.
ValueId WithParameter(Rewriter& graph, Node norm, size_t input, ValueId parameter) {
  const std::optional<Shape> wanted = graph.shape(norm.inputs[1]);
  std::optional<Shape> found = graph.shape(parameter);
  if (!wanted || !found) return kNoValue;
  while (found->size() > wanted->size() && found->front() == 1) found->erase(found->begin());
  if (found != wanted) return kNoValue;
  norm.inputs.resize(input + 1);
  norm.inputs[input] = graph.EmitReshape(parameter, *wanted);
  return graph.Emit(std::move(norm));
}

ValueId AbsorbScale(Rewriter& graph, const Node& node) {
  for (const auto& [result, scale] : BothOrders(node)) {
    const Node* norm = MatchOpenNorm(graph, result);
    if (norm != nullptr && IsFilledWith(graph, norm->inputs[1], 1)) return WithParameter(graph, *norm, 1, scale);
  }
  return kNoValue;
}

ValueId AbsorbBias(Rewriter& graph, const Node& node) {
  for (const auto& [result, bias] : BothOrders(node)) {
    const Node* norm = MatchOpenNorm(graph, result);
    if (norm != nullptr && norm->Is("LayerNormalization")) return WithParameter(graph, *norm, 2, bias);
  }
  return kNoValue;
}

constexpr Rule kRules[] = {
    {"Add", AbsorbBias},
    {"Div", NormalizeQuotient},
    {"Mul", NormalizeProduct},
    {"Mul", AbsorbScale},
};

}  // namespace

std::span<const Rule> NormRules() { return kRules; }

}  // namespace upflow::passes
