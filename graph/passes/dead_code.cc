#include "graph/passes/dead_code.h"

#include <algorithm>

namespace upflow::passes {
namespace {

// In other operators, the number of outputs can change the meaning.
bool HasOptionalResults(const Node& node) {
  return node.Is("Dropout") || node.Is("LayerNormalization") || node.Is("MaxPool") ||
         node.Is("ResidualNorm", kUpflowDomain);
}

void RemoveDeadNodes(Graph& graph) {
  std::vector<bool> needed(graph.values.size());
  for (const Port& output : graph.outputs) needed[output.value] = true;
  const auto is_needed = [&](ValueId value) { return value != kNoValue && needed[value]; };
  for (size_t remaining = graph.nodes.size(); remaining > 0; --remaining) {
    Node& node = graph.nodes[remaining - 1];
    if (std::ranges::none_of(node.outputs, is_needed)) {
      node.outputs.clear();
      continue;
    }
    while (HasOptionalResults(node) && !is_needed(node.outputs.back())) node.outputs.pop_back();
    for (const ValueId input : node.inputs) {
      if (input != kNoValue) needed[input] = true;
    }
  }
  std::erase_if(graph.nodes, [](const Node& node) { return node.outputs.empty(); });
}

void RemoveDeadValues(Graph& graph) {
  std::vector<Value> kept;
  kept.reserve(graph.values.size());
  std::vector<ValueId> new_ids(graph.values.size(), kNoValue);
  const auto keep = [&](ValueId& value) {
    if (value == kNoValue) return;
    if (new_ids[value] == kNoValue) {
      new_ids[value] = static_cast<ValueId>(kept.size());
      kept.push_back(std::move(graph.values[value]));
    }
    value = new_ids[value];
  };
  for (Port& input : graph.inputs) keep(input.value);
  for (Node& node : graph.nodes) {
    std::ranges::for_each(node.inputs, keep);
    std::ranges::for_each(node.outputs, keep);
  }
  for (Port& output : graph.outputs) keep(output.value);
  graph.values = std::move(kept);
}

}  // namespace

void RemoveDeadCode(Graph& graph) {
  RemoveDeadNodes(graph);
  RemoveDeadValues(graph);
}

}  // namespace upflow::passes
