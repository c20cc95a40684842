// Chains of Reshape, its kin, and Transpose.

#include <algorithm>

#include "graph/passes/match.h"
#include "graph/passes/rules.h"

namespace upflow::passes {
namespace {

ValueId MergeViews(Rewriter& graph, const Node& node) {
  const Shape shape = *graph.shape(node.outputs[0]);
  if (graph.shape(node.inputs[0]) == shape) return node.inputs[0];
  const ValueId source = SourceOfView(graph, node.inputs[0]);
  return source == node.inputs[0] ? kNoValue : graph.EmitReshape(source, shape);
}

// Exporters swap the last axes by merging the leading ones, transposing, and splitting them again.
ValueId TransposeWithoutMerging(Rewriter& graph, const Node& node) {
  const Node* transpose = graph.Producer(node.inputs[0], "Transpose");
  if (transpose == nullptr || graph.rank(transpose->inputs[0]) < 0) return kNoValue;
  const ValueId source = SourceOfView(graph, transpose->inputs[0]);
  const std::optional<Shape> whole = graph.shape(source);
  const Shape merged = *graph.shape(transpose->inputs[0]);
  const Permutation perm = PermutationOf(graph, *transpose);
  const auto moved = perm.end() - std::ranges::mismatch(perm, IdentityPermutation(perm.size())).in1;
  if (!whole || graph.rank(source) != graph.rank(node.outputs[0]) || std::ssize(*whole) < moved ||
      !std::equal(merged.end() - moved, merged.end(), whole->end() - moved)) {
    return kNoValue;
  }
  Permutation direct = IdentityPermutation(whole->size());
  std::transform(perm.end() - moved, perm.end(), direct.end() - moved,
                 [&](int64_t axis) { return axis + std::ssize(direct) - std::ssize(perm); });
  return graph.EmitTranspose(source, std::move(direct));
}

ValueId MergeTransposes(Rewriter& graph, const Node& node) {
  const Node* first = graph.Producer(node.inputs[0], "Transpose");
  if (first == nullptr || graph.rank(node.inputs[0]) < 0) return kNoValue;
  return graph.EmitTranspose(first->inputs[0], Compose(PermutationOf(graph, *first), PermutationOf(graph, node)));
}

// Moving only axes of extent 1 moves no element.
ValueId TransposeToView(Rewriter& graph, const Node& node) {
  const std::optional<Shape> shape = graph.shape(node.inputs[0]);
  if (!shape) return kNoValue;
  Permutation perm = PermutationOf(graph, node);
  std::erase_if(perm, [&](int64_t axis) { return (*shape)[axis] == 1; });
  return std::ranges::is_sorted(perm) ? graph.EmitReshape(node.inputs[0], *graph.shape(node.outputs[0])) : kNoValue;
}

constexpr Rule kRules[] = {
    {"Flatten", MergeViews},   {"Reshape", MergeViews},        {"Reshape", TransposeWithoutMerging},
    {"Squeeze", MergeViews},   {"Transpose", MergeTransposes}, {"Transpose", TransposeToView},
    {"Unsqueeze", MergeViews},
};

}  // namespace

std::span<const Rule> ViewRules() { return kRules; }

}  // namespace upflow::passes
