#include "backends/cpu/tuned/prologue.h"

#include <algorithm>

#include "graph/ops/movement/rearrange.h"
#include "graph/ops/normalization/norm.h"

namespace upflow::cpu {
namespace {

// The node that makes `value` for one reader alone, if it is an `op` that can be fused; else kNoNode.
NodeId SoleSource(const Scope& scope, ValueId value, std::string_view op) {
  const NodeId id = scope.use_def().producer(value);
  if (!scope.can_fuse(id) || !scope.graph().nodes[id].Is(op)) return kNoNode;
  const NodeId reader = scope.Next(value);
  return reader != kNoNode && std::ranges::count(scope.graph().nodes[reader].inputs, value) == 1 ? id : kNoNode;
}

void TakeGate(const Scope& scope, Prologue& prologue) {
  const Graph& graph = scope.graph();
  const NodeId id = SoleSource(scope, prologue.pieces[0], "Mul");
  if (id == kNoNode) return;
  const Shape& shape = *graph.type(prologue.pieces[0]).shape;
  Shape gate_shape(shape.size(), 1);
  std::copy_n(shape.begin(), 2, gate_shape.begin());
  for (const size_t side : {0, 1}) {
    const ValueId input = graph.nodes[id].input(side);
    const ValueId gate = graph.nodes[id].input(1 - side);
    if (graph.type(input).shape != shape || graph.type(gate).shape != gate_shape) continue;
    prologue = {.nodes = {id}, .pieces = {input}, .gate = gate};
    return;
  }
}

void TakeNorm(const Scope& scope, Prologue& prologue) {
  const Graph& graph = scope.graph();
  const NodeId relu = SoleSource(scope, prologue.pieces[0], "Relu");
  const NodeId id =
      SoleSource(scope, relu != kNoNode ? graph.nodes[relu].input(0) : prologue.pieces[0], "BatchNormalization");
  if (id == kNoNode) return;
  const Node& node = graph.nodes[id];
  const auto norm = ops::As<ops::BatchNorm>(node);
  const auto is_float32 = [&](ValueId value) { return graph.type(value).dtype == DType::kFloat32; };
  if (norm.training || !norm.spatial || node.outputs.size() > 1 || !std::ranges::all_of(node.inputs, is_float32))
    return;
  prologue = {
      .nodes = {id},
      .pieces = {node.inputs[0]},
      .norm = {{node.inputs[1], node.inputs[2], node.inputs[3], node.inputs[4], norm.epsilon, relu != kNoNode}}};
  if (relu != kNoNode) prologue.nodes.push_back(relu);
}

void TakeConcat(const Scope& scope, Prologue& prologue) {
  const NodeId id = SoleSource(scope, prologue.pieces[0], "Concat");
  if (id == kNoNode) return;
  const Node& node = scope.graph().nodes[id];
  if (ops::As<ops::Concat>(node).axis.In(scope.graph().type(node.outputs[0]).rank()) != 1) return;
  prologue.nodes.push_back(id);
  prologue.pieces = std::vector(node.inputs);
}

}  // namespace

Prologue Prologue::Of(const Scope& scope, const Node& conv) {
  Prologue prologue{.pieces = {conv.inputs[0]}};
  TakeGate(scope, prologue);
  if (prologue.nodes.empty()) TakeNorm(scope, prologue);
  TakeConcat(scope, prologue);
  // Packed weights cannot be read in any other way.
  const auto reads_weights = [&](NodeId id) {
    return std::ranges::count(scope.graph().nodes[id].inputs, conv.inputs[1]) != 0;
  };
  return prologue.nodes.empty() || std::ranges::any_of(prologue.nodes, reads_weights) ? Prologue() : prologue;
}

}  // namespace upflow::cpu
