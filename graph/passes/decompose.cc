#include "graph/passes/decompose.h"

#include <algorithm>
#include <numeric>
#include <optional>
#include <utility>

#include "graph/ops/builder.h"

namespace upflow {
namespace {

// Appends the pieces to the graph, and gives the values that stand for the node's outputs.
std::optional<std::vector<ValueId>> AppendPieces(Graph& graph, const Node& node) {
  const OpDef& op = *FindOp(node);
  if (op.decompose == nullptr) return std::nullopt;
  const ValueId first_new = std::ssize(graph.values);
  ops::Builder builder(graph, node);
  op.decompose(builder);
  Result<std::vector<ValueId>> results = builder.Finish();
  if (!results.ok()) return std::nullopt;
  for (size_t index = 0; index < results->size(); ++index) {
    const ValueId result = (*results)[index];
    if (result >= first_new) graph.values[result].name = graph.values[node.outputs[index]].name;
  }
  return *std::move(results);
}

}  // namespace

Result<std::vector<const OpDef*>> Decompose(Graph& graph, std::span<const NodeId> nodes) {
  std::vector<ValueId> replacements(graph.values.size());
  std::iota(replacements.begin(), replacements.end(), 0);
  std::vector<const OpDef*> decomposed;
  std::vector<Node> originals = std::exchange(graph.nodes, {});
  for (NodeId id = 0; id < std::ssize(originals); ++id) {
    Node& node = originals[id];
    for (ValueId& input : node.inputs) input = input == kNoValue ? kNoValue : replacements[input];
    if (const auto results = std::ranges::binary_search(nodes, id) ? AppendPieces(graph, node) : std::nullopt) {
      for (size_t index = 0; index < results->size(); ++index) {
        if (node.outputs[index] != kNoValue) replacements[node.outputs[index]] = (*results)[index];
      }
      if (std::ranges::count(decomposed, FindOp(node)) == 0) decomposed.push_back(FindOp(node));
      continue;
    }
    // The pieces may spell an extent differently.
    if (!decomposed.empty()) UF_RETURN_IF_ERROR(InferNode(graph, node));
    graph.nodes.push_back(std::move(node));
  }
  for (Port& output : graph.outputs) output.value = replacements[output.value];
  return decomposed;
}

}  // namespace upflow
