#include "graph/passes/branches.h"

#include <algorithm>
#include <utility>

namespace upflow::passes {
namespace {

void Inline(const Node& choice, const Graph& branch, Graph& graph) {
  std::vector<ValueId> ids(branch.values.size(), kNoValue);
  for (size_t i = 0; i < branch.inputs.size(); ++i) ids[branch.inputs[i].value] = choice.inputs[1 + i];
  const auto translate = [&](ValueId& value) {
    if (value == kNoValue) return;
    if (ids[value] == kNoValue) ids[value] = graph.AddValue(branch.values[value]);
    value = ids[value];
  };
  for (const Node& original : branch.nodes) {
    Node& node = graph.nodes.emplace_back(original);
    std::ranges::for_each(node.inputs, translate);
    std::ranges::for_each(node.outputs, translate);
  }
  for (size_t i = 0; i < choice.outputs.size(); ++i) {
    ValueId result = branch.outputs[i].value;
    translate(result);
    graph.nodes.push_back({.name = choice.name,
                           .op = "Identity",
                           .opset = choice.opset,
                           .inputs = {result},
                           .outputs = {choice.outputs[i]}});
  }
}

}  // namespace

bool InlineDecidedBranches(Graph& graph) {
  const auto is_decided = [&](const Node& node) { return node.Is("If") && graph.constant(node.inputs[0]) != nullptr; };
  if (std::ranges::none_of(graph.nodes, is_decided)) return false;
  for (Node& node : std::exchange(graph.nodes, {})) {
    if (is_decided(node)) {
      const bool condition = graph.constant(node.inputs[0])->IntAt(0) != 0;
      Inline(node, **node.attributes.Body(condition ? "then_branch" : "else_branch"), graph);
    } else {
      graph.nodes.push_back(std::move(node));
    }
  }
  return true;
}

}  // namespace upflow::passes
