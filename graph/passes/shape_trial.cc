#include "graph/passes/shape_trial.h"

#include <memory>

#include "graph/ops/op.h"

namespace upflow {
namespace {

Graph WithoutWeights(Graph graph) {
  constexpr size_t kMostBytes = 1024;  // Shape rules read only short lists.
  for (Value& value : graph.values) {
    if (value.constant && value.constant->byte_size() > kMostBytes) value.constant.reset();
  }
  for (Node& node : graph.nodes) {
    const Attributes whole = node.attributes;
    for (const Attributes::Entry& entry : whole.entries()) {
      if (const auto* body = std::get_if<std::shared_ptr<const Graph>>(&entry.value))
        node.attributes.Set(entry.name, std::make_shared<const Graph>(WithoutWeights(**body)));
    }
  }
  return graph;
}

}  // namespace

ShapeTrial::ShapeTrial(const Graph& graph) : graph_(WithoutWeights(graph)) {}

Status ShapeTrial::Check(std::span<const std::optional<Extents>> shapes) const {
  Graph graph = graph_;
  for (size_t index = 0; index < shapes.size(); ++index) {
    Type& type = graph.values[graph.inputs[index].value].type;
    const std::optional<Extents>& given = shapes[index];
    if (given && type.kind == Kind::kTensor && type.shape && type.rank() == given->size()) type.shape = ShapeOf(*given);
  }
  for (const Node& node : graph.nodes) {
    if (const Status status = InferNode(graph, node); !status.ok()) return InvalidArgument("{}", status);
  }
  return Ok();
}

}  // namespace upflow
