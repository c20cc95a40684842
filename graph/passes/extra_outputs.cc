#include "graph/passes/extra_outputs.h"

#include <unordered_map>
#include <unordered_set>

namespace upflow {
namespace {

void Append(Graph& graph, const std::vector<ValueId>& values) {
  std::unordered_set<std::string> taken{""};
  for (const Port& output : graph.outputs) taken.insert(output.name);
  for (const ValueId value : values) {
    const std::string& name = graph.values[value].name;
    if (taken.insert(name).second) graph.outputs.push_back({.name = name, .value = value});
  }
}

}  // namespace

Status AddOutputs(Graph& graph, std::span<const std::string> value_names) {
  if (value_names.empty()) return Ok();
  std::unordered_map<std::string_view, ValueId> by_name;
  for (ValueId value = 0; value < std::ssize(graph.values); ++value) by_name[graph.values[value].name] = value;
  for (const Port& output : graph.outputs) by_name[output.name] = kNoValue;
  std::vector<ValueId> values;
  for (const std::string& name : value_names) {
    const auto found = by_name.find(name);
    if (found == by_name.end() || name.empty()) {
      return NotFound("no tensor is named \"{}\"; `upflow inspect --tensors` lists the names", name);
    }
    if (found->second != kNoValue) values.push_back(found->second);
  }
  Append(graph, values);
  return Ok();
}

void AddAllResultsAsOutputs(Graph& graph) {
  std::vector<ValueId> results;
  for (const Node& node : graph.nodes) results.insert(results.end(), node.outputs.begin(), node.outputs.end());
  std::erase(results, kNoValue);
  Append(graph, results);
}

}  // namespace upflow
