#include "graph/onnx/node_order.h"

#include <memory_resource>
#include <unordered_map>
#include <unordered_set>

namespace upflow::onnx {
namespace {

std::vector<std::string_view> NamesRead(const proto::NodeProto& node) {
  std::vector<std::string_view> names = CapturedNames(node);
  names.insert(names.end(), node.input().begin(), node.input().end());
  return names;
}

std::vector<std::string_view> FreeNames(const proto::GraphProto& graph) {
  std::unordered_set<std::string_view> defined = {""};
  for (const proto::ValueInfoProto& input : graph.input()) defined.insert(input.name());
  for (const proto::TensorProto& tensor : graph.initializer()) defined.insert(tensor.name());
  for (const proto::SparseTensorProto& tensor : graph.sparse_initializer()) defined.insert(tensor.values().name());
  for (const proto::NodeProto& node : graph.node()) defined.insert(node.output().begin(), node.output().end());

  std::vector<std::string_view> free;
  const auto read = [&](std::string_view name) {
    if (!defined.contains(name)) free.push_back(name);
  };
  for (const proto::NodeProto& node : graph.node()) {
    for (const std::string_view name : NamesRead(node)) read(name);
  }
  for (const proto::ValueInfoProto& output : graph.output()) read(output.name());
  return free;
}

}  // namespace

const std::string& NameOf(const proto::NodeProto& node) {
  return node.name().empty() && node.output_size() > 0 ? node.output(0) : node.name();
}

std::string Describe(const proto::NodeProto& node) {
  return fmt::format("node \"{}\" ({})", NameOf(node), node.op_type());
}

std::vector<std::string_view> CapturedNames(const proto::NodeProto& node) {
  std::vector<std::string_view> names;
  std::unordered_set<std::string_view> seen;
  for (const proto::AttributeProto& attribute : node.attribute()) {
    if (!attribute.has_g()) continue;
    for (const std::string_view name : FreeNames(attribute.g())) {
      if (seen.insert(name).second) names.push_back(name);
    }
  }
  return names;
}

Result<std::vector<const proto::NodeProto*>> SortNodes(const Repeated<proto::NodeProto>& nodes) {
  std::pmr::monotonic_buffer_resource memory;
  std::pmr::unordered_map<std::string_view, int> producers(nodes.size(), &memory);
  for (int i = 0; i < nodes.size(); ++i) {
    for (const std::string& name : nodes[i].output()) {
      if (!name.empty()) producers.emplace(name, i);
    }
  }

  // A depth-first search with a stack of its own, since a chain of nodes may be longer than the thread's stack allows.
  enum class State : uint8_t { kUnseen, kWaiting, kPlaced };
  struct Visit {
    int node;
    std::vector<std::string_view> unchecked;
  };
  std::vector<State> states(nodes.size(), State::kUnseen);
  std::vector<Visit> stack;
  const auto visit = [&](int node) {
    if (states[node] != State::kUnseen) return;
    states[node] = State::kWaiting;
    stack.push_back({node, NamesRead(nodes[node])});
  };

  std::vector<const proto::NodeProto*> sorted;
  for (int root = 0; root < nodes.size(); ++root) {
    visit(root);
    while (!stack.empty()) {
      Visit& top = stack.back();
      if (top.unchecked.empty()) {
        states[top.node] = State::kPlaced;
        sorted.push_back(&nodes[top.node]);
        stack.pop_back();
        continue;
      }
      const auto producer = producers.find(top.unchecked.back());
      top.unchecked.pop_back();
      if (producer == producers.end()) continue;
      if (states[producer->second] == State::kWaiting) {
        return InvalidModel("the graph has a cycle: {} reads \"{}\", which depends on its own output",
                            Describe(nodes[top.node]), producer->first);
      }
      visit(producer->second);
    }
  }
  return sorted;
}

}  // namespace upflow::onnx
