// Moves an Expand behind the element-wise nodes that read it, where it often vanishes. Attention masks are the main
// case: exporters build them at full size from one row.

#include <algorithm>

#include "graph/passes/match.h"
#include "graph/passes/rules.h"

namespace upflow::passes {
namespace {

// Whether broadcasting `part` to `whole` is sure to succeed, so that no run needs to check it.
bool EvidentlyFits(const Shape& part, const Shape& whole) {
  return part.size() <= whole.size() && std::equal(part.rbegin(), part.rend(), whole.rbegin(),
                                                   [](const Dim& a, const Dim& b) { return a == 1 || a == b; });
}

ValueId SinkExpand(Rewriter& graph, const Node& node) {
  const Shape shape = *graph.shape(node.outputs[0]);
  Node narrow = node;
  for (ValueId& input : narrow.inputs) {
    if (graph.rank(input) < 0 || !EvidentlyFits(*graph.shape(input), shape)) return kNoValue;
    input = Unexpanded(graph, input);
  }
  return narrow.inputs == node.inputs ? kNoValue : graph.EmitExpand(graph.Emit(std::move(narrow)), shape);
}

ValueId MergeExpands(Rewriter& graph, const Node& node) {
  const Shape shape = *graph.shape(node.outputs[0]);
  const ValueId source = Unexpanded(graph, node.inputs[0]);
  if (source == node.inputs[0] || !EvidentlyFits(*graph.shape(node.inputs[0]), shape)) return kNoValue;
  return graph.EmitExpand(source, shape);
}

// "Every position is at least zero" is how exporters spell a mask that hides nothing.
ValueId DecideCountFromZero(Rewriter& graph, const Node& node) {
  const Node* range = graph.Producer(SourceOfView(graph, node.inputs[0]), "Range");
  if (range == nullptr || graph.Scalar(range->inputs[0]) != 0.0 || graph.Scalar(range->inputs[2]) != 1.0 ||
      graph.Scalar(node.inputs[1]) != 0.0) {
    return kNoValue;
  }
  const ValueId yes = graph.AddConstant(Tensor::FromInts(DType::kBool, {}, std::array{int64_t{1}}));
  return graph.EmitExpand(yes, *graph.shape(node.outputs[0]));
}

constexpr Rule kRules[] = {
    {"Add", SinkExpand},   {"And", SinkExpand},      {"Cast", SinkExpand},
    {"Equal", SinkExpand}, {"Expand", MergeExpands}, {"GreaterOrEqual", DecideCountFromZero},
    {"Max", SinkExpand},   {"Min", SinkExpand},      {"Mul", SinkExpand},
    {"Not", SinkExpand},   {"Or", SinkExpand},       {"Sub", SinkExpand},
    {"Where", SinkExpand},
};

}  // namespace

std::span<const Rule> ExpandRules() { return kRules; }

}  // namespace upflow::passes
