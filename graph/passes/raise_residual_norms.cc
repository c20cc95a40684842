#include <algorithm>
#include <string>

#include "graph/ops/normalization/norm.h"
#include "graph/ops/normalization/residual_norm.h"
#include "graph/passes/match.h"
#include "graph/passes/raise.h"

namespace upflow::passes {
namespace {

bool AddsEqualShapes(const Graph& graph, const Node& node) {
  if (!node.Is("Add")) return false;
  const Type& sum = graph.type(node.outputs[0]);
  const auto is_whole = [&](ValueId term) { return graph.type(term).shape == sum.shape; };
  return sum.shape && sum.rank() > 0 && IsAtMostFloat32(sum.dtype) && std::ranges::all_of(node.inputs, is_whole);
}

// Constant parameters cannot depend on the sum, so the group may stand where the Add did.
bool NormalizesRowsOf(const Graph& graph, const Node& norm, ValueId sum) {
  if (!norm.Is("LayerNormalization") && !norm.Is("RMSNormalization")) return false;
  if (norm.inputs[0] != sum || norm.outputs.size() != 1) return false;
  const Type& data = graph.type(sum);
  const auto is_row = [&](ValueId parameter) {
    const Type& type = graph.type(parameter);
    return graph.constant(parameter) != nullptr && type.dtype == data.dtype && type.shape == Shape{data.shape->back()};
  };
  return std::all_of(norm.inputs.begin() + 1, norm.inputs.end(), is_row) &&
         ops::As<ops::LayerNorm>(norm).axis.In(data.rank()) + 1 == data.rank();
}

Node Fused(const Node& add, const Node& norm, bool gives_sum) {
  Node node{.name = norm.name,
            .domain = std::string(kUpflowDomain),
            .op = std::string(ops::ResidualNorm::kName),
            .opset = 1,
            .inputs = add.inputs,
            .outputs = norm.outputs};
  node.attributes.Set("epsilon", ops::As<ops::LayerNorm>(norm).epsilon)
      .Set("centers", int64_t{norm.Is("LayerNormalization")})
      .Set("may_round_sum", int64_t{1});
  node.inputs.insert(node.inputs.end(), norm.inputs.begin() + 1, norm.inputs.end());
  if (gives_sum) node.outputs.push_back(add.outputs[0]);
  return node;
}

}  // namespace

void RaiseResidualNorms(Graph& graph) {
  const UseDef use_def(graph);
  for (Node& add : graph.nodes) {
    if (!AddsEqualShapes(graph, add)) continue;
    const ValueId sum = add.outputs[0];
    for (const NodeId reader : use_def.consumers(sum)) {
      Node& norm = graph.nodes[reader];
      if (!NormalizesRowsOf(graph, norm, sum)) continue;
      add = Fused(add, norm, /*gives_sum=*/use_def.SoleConsumer(sum) == kNoNode);
      norm.outputs.clear();
      break;
    }
  }
}

}  // namespace upflow::passes
