#include "graph/ir/graph.h"

namespace upflow {

std::string ToString(const Node& node) {
  return node.name.empty() ? node.op : fmt::format("node \"{}\" ({})", node.name, node.op);
}

ValueId Graph::AddValue(Value value) {
  values.push_back(std::move(value));
  return static_cast<ValueId>(values.size() - 1);
}

ValueId Graph::AddConstant(std::string name, Tensor tensor) {
  Type type = TypeOf(tensor);
  return AddValue({.name = std::move(name), .type = std::move(type), .constant = std::move(tensor)});
}

Dim Graph::NewSymbol(std::string name) {
  symbol_names.push_back(std::move(name));
  return Dim::Symbol(static_cast<SymbolId>(symbol_names.size() - 1));
}

UseDef::UseDef(const Graph& graph)
    : producers_(graph.values.size(), kNoNode), consumers_(graph.values.size()), is_output_(graph.values.size()) {
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    for (const ValueId input : graph.nodes[id].inputs) {
      if (input != kNoValue) consumers_[input].push_back(id);
    }
    for (const ValueId output : graph.nodes[id].outputs) {
      if (output != kNoValue) producers_[output] = id;
    }
  }
  for (const Port& output : graph.outputs) is_output_[output.value] = true;
}

NodeId UseDef::SoleConsumer(ValueId value) const {
  const std::vector<NodeId>& readers = consumers_[value];
  return !is_output_[value] && !readers.empty() && readers.front() == readers.back() ? readers.front() : kNoNode;
}

std::string ToString(const Graph& graph) {
  const auto spell = [&](const std::vector<ValueId>& ids) {
    std::vector<std::string> items;
    for (const ValueId id : ids) {
      if (id == kNoValue) {
        items.emplace_back("-");
      } else {
        items.push_back(fmt::format("{}{}: {}", graph.constant(id) != nullptr ? "const " : "%", id, graph.type(id)));
      }
    }
    return Joined(items);
  };
  std::string text;
  for (const Node& node : graph.nodes) {
    text += fmt::format("{} = {}({})\n", spell(node.outputs), node.op, spell(node.inputs));
  }
  return text;
}

}  // namespace upflow
