#include "backends/cpu/tuned/block_quantized/projections.h"

#include <algorithm>
#include <optional>
#include <tuple>

#include "graph/ops/attention/gated_activation.h"
#include "graph/ops/quantized/block_matmul.h"

namespace upflow::cpu {
namespace {

using Op = ops::BlockQuantizedMatMul;
using enum Op::Input;

bool IsConstantOrAbsent(const Scope& scope, ValueId value) { return value == kNoValue || scope.is_constant(value); }

// Whether one kernel could take both. With constant weights, neither can depend on the other.
bool AreSiblings(const Scope& scope, NodeId one, NodeId other) {
  const auto has_constant_weights = [&](const Node& node) {
    return std::all_of(node.inputs.begin() + kWeights, node.inputs.end(),
                       [&](ValueId value) { return IsConstantOrAbsent(scope, value); });
  };
  const auto form = [](const Node& node) {
    const auto op = ops::As<Op>(node);
    return std::tuple(node.input(kData), op.bits, op.block_size, op.may_round_to_bytes,
                      node.input(kZeroPoints) == kNoValue);
  };
  if (other == one || !scope.can_fuse(other)) return false;
  const Node& first = scope.graph().nodes[one];
  const Node& second = scope.graph().nodes[other];
  return second.domain == first.domain && second.op == first.op && form(first) == form(second) &&
         has_constant_weights(first) && has_constant_weights(second);
}

std::optional<Projection> MatchGated(const Scope& scope, NodeId id) {
  const Graph& graph = scope.graph();
  const NodeId next = scope.Next(graph.nodes[id].output(0));
  if (next == kNoNode || graph.nodes[next].domain != kUpflowDomain || graph.nodes[next].op != "GatedActivation") {
    return std::nullopt;
  }
  const Node& gated = graph.nodes[next];
  const NodeId gate = scope.use_def().producer(gated.input(0));
  const NodeId up = scope.use_def().producer(gated.input(1));
  const NodeId other = id == gate ? up : gate;
  if (!AreSiblings(scope, id, other) || scope.Next(graph.nodes[other].output(0)) != next) return std::nullopt;

  using enum ops::GatedActivation::Activation;
  const auto activation = ops::As<ops::GatedActivation>(gated).activation;
  Fusion fusion(graph, next);
  fusion.nodes = {gate, up, next};
  fusion.activation = activation == kSilu   ? Activation::kSilu
                      : activation == kGelu ? Activation::kGelu
                                            : Activation::kGeluTanh;
  return Projection{{gate, up}, fusion};
}

Projection Match(const Scope& scope, NodeId id) {
  if (std::optional<Projection> gated = MatchGated(scope, id)) return *std::move(gated);
  Fusion fusion(scope.graph(), id);
  fusion.Extend(scope, scope.graph().type(fusion.result).rank() - 1);
  return {{id}, fusion};
}

}  // namespace

std::vector<Projection> MatchProjections(const Scope& scope, NodeId id) {
  const auto waits_for_nothing_else = [&](const Projection& projection) {
    return projection.fusion.addend == kNoValue && IsConstantOrAbsent(scope, projection.fusion.bias);
  };
  std::vector<Projection> projections = {Match(scope, id)};
  if (!waits_for_nothing_else(projections.front())) return projections;
  std::vector<NodeId> taken = projections.front().products;
  for (const NodeId other : scope.use_def().consumers(scope.graph().nodes[id].input(kData))) {
    if (std::ranges::count(taken, other) != 0 || !AreSiblings(scope, id, other)) continue;
    Projection projection = Match(scope, other);
    if (!waits_for_nothing_else(projection)) continue;
    taken.insert(taken.end(), projection.products.begin(), projection.products.end());
    projections.push_back(std::move(projection));
  }
  return projections;
}

}  // namespace upflow::cpu
