// Chooses between Gemm and MatMul.

#include "graph/ops/linear/matmul.h"
#include "graph/passes/match.h"
#include "graph/passes/rules.h"

namespace upflow::passes {
namespace {

// The matrix that `value` is the transposition of.
ValueId Untransposed(const Rewriter& graph, ValueId value) {
  const Node* transpose = graph.Producer(value, "Transpose");
  const bool swaps = transpose != nullptr && graph.rank(value) == 2 && PermutationOf(graph, *transpose)[0] == 1;
  return swaps ? transpose->inputs[0] : kNoValue;
}

ValueId AbsorbTransposes(Rewriter& graph, const Node& node) {
  Node gemm = node;
  for (const auto& [input, flag] : {std::pair(0, "transA"), std::pair(1, "transB")}) {
    const ValueId source = Untransposed(graph, node.inputs[input]);
    if (source == kNoValue) continue;
    gemm.inputs[input] = source;
    gemm.attributes.Set(flag, int64_t{!*node.attributes.Flag(flag, false)});
  }
  return gemm.inputs == node.inputs ? kNoValue : graph.Emit(std::move(gemm));
}

// Tied embeddings: the output layer reads the table as it is, where folding would store it a second time.
ValueId ShareTransposedWeight(Rewriter& graph, const Node& node) {
  const ValueId weight = Untransposed(graph, node.inputs[1]);
  if (!graph.Constant(weight) || graph.rank(node.inputs[0]) < 1 || !IsFloat(graph.dtype(weight))) return kNoValue;
  const Shape shape = *graph.shape(node.inputs[0]);
  const ValueId rows = graph.EmitReshape(node.inputs[0], {ProductOf({shape.data(), shape.size() - 1}), shape.back()});
  const ValueId product = graph.Emit("Gemm", {rows, weight}, Attributes().Set("transB", int64_t{1}));
  return graph.EmitReshape(product, *graph.shape(node.outputs[0]));
}

// A Reshape after a Gemm keeps a backend from fusing what follows. MatMul takes the leading axes as they are.
ValueId UnflattenGemm(Rewriter& graph, const Node& node) {
  const Node* producer = graph.Producer(node.inputs[0], "Gemm");
  if (producer == nullptr || graph.uses(node.inputs[0]) != 1 || graph.rank(producer->inputs[1]) != 2) return kNoValue;
  const auto gemm = ops::As<ops::Gemm>(*producer);
  const ValueId bias = producer->input(2);
  if (gemm.transpose_a || gemm.transpose_b || gemm.alpha != 1 || !IsFloat(graph.dtype(node.inputs[0])) ||
      (bias != kNoValue && (gemm.beta != 1 || graph.rank(bias) != 1))) {
    return kNoValue;
  }
  const Shape weight = *graph.shape(producer->inputs[1]);
  Shape shape = *graph.shape(node.outputs[0]);
  if (shape.size() < 3 || shape.back() != weight[1] || weight[1].LowerBound().value_or(0) < 1) return kNoValue;
  shape.back() = weight[0];
  const ValueId rows = graph.EmitReshape(producer->inputs[0], shape);
  const ValueId product = graph.Emit({.name = producer->name, .op = "MatMul", .inputs = {rows, producer->inputs[1]}});
  return bias == kNoValue ? product : graph.Emit("Add", {product, bias});
}

constexpr Rule kRules[] = {
    {"Gemm", AbsorbTransposes},
    {"MatMul", ShareTransposedWeight},
    {"Reshape", UnflattenGemm},
};

}  // namespace

std::span<const Rule> MatMulRules() { return kRules; }

}  // namespace upflow::passes
