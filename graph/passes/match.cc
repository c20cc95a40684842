#include "graph/passes/match.h"

#include <numeric>

#include "graph/ops/movement/rearrange.h"
#include "graph/ops/rule.h"

namespace upflow::passes {
namespace {

std::optional<WithScalar> SplitCommutative(const Rewriter& graph, const Node* node) {
  if (node == nullptr) return std::nullopt;
  for (const auto& [value, other] : BothOrders(*node)) {
    const std::optional<double> scalar = graph.Scalar(other);
    // A constant of a higher rank would also add axes.
    if (scalar && graph.rank(other) <= graph.rank(value)) return WithScalar{value, *scalar};
  }
  return std::nullopt;
}

}  // namespace

bool IsAtMostFloat32(DType dtype) {
  return dtype == DType::kFloat32 || dtype == DType::kFloat16 || dtype == DType::kBfloat16;
}

bool IsFilledWith(const Rewriter& graph, ValueId value, double number) {
  const std::optional<Tensor> constant = graph.Constant(value);
  if (!constant || !ops::Contains(ops::kReals, constant->dtype())) return false;
  for (int64_t i = 0, count = constant->count(); i < count; ++i) {
    if (constant->DoubleAt(i) != number) return false;
  }
  return true;
}

std::optional<WithScalar> MatchScaled(const Rewriter& graph, ValueId value) {
  const Node* quotient = graph.Producer(value, "Div");
  if (quotient == nullptr) return SplitCommutative(graph, graph.Producer(value, "Mul"));
  const std::optional<double> divisor = graph.Scalar(quotient->inputs[1]);
  if (!divisor || *divisor == 0 || graph.rank(quotient->inputs[1]) > graph.rank(quotient->inputs[0])) return {};
  return WithScalar{quotient->inputs[0], 1 / *divisor};
}

std::optional<WithScalar> MatchShifted(const Rewriter& graph, ValueId value) {
  return SplitCommutative(graph, graph.Producer(value, "Add"));
}

ValueId SourceOfView(const Rewriter& graph, ValueId value) {
  const Node* producer = graph.Producer(value);
  return producer != nullptr && FindOp(*producer)->Has(kView) ? producer->inputs[0] : value;
}

ValueId Unexpanded(const Rewriter& graph, ValueId value) {
  const Node* expand = graph.Producer(value, "Expand");
  return expand != nullptr && graph.rank(expand->inputs[0]) >= 0 ? expand->inputs[0] : value;
}

Permutation PermutationOf(const Rewriter& graph, const Node& transpose) {
  return ops::As<ops::Transpose>(transpose).Permutation(graph.rank(transpose.outputs[0]));
}

Permutation Compose(const Permutation& first, const Permutation& second) {
  Permutation both;
  for (const int64_t axis : second) both.push_back(first[axis]);
  return both;
}

Permutation IdentityPermutation(size_t rank) {
  Permutation perm(rank);
  std::iota(perm.begin(), perm.end(), 0);
  return perm;
}

Permutation MatrixTransposition(size_t rank) {
  Permutation perm = IdentityPermutation(rank);
  std::swap(perm[rank - 2], perm[rank - 1]);
  return perm;
}

}  // namespace upflow::passes
