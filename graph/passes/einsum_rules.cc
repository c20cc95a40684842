// Gives an Einsum that is a product of matrices to MatMul, which every device tunes.

#include <algorithm>
#include <utility>

#include "graph/ops/linear/einsum.h"
#include "graph/passes/rules.h"

namespace upflow::passes {
namespace {

using Labels = ops::Equation::Labels;

// Its result has a known rank, so its inputs have too.
ops::Equation EquationOf(const Rewriter& graph, const Node& node) {
  std::vector<size_t> ranks;
  ranks.reserve(node.inputs.size());
  for (const ValueId input : node.inputs) ranks.push_back(graph.rank(input));
  return *ops::As<ops::Einsum>(node).EquationFor(ranks);
}

ValueId EmitInShape(Rewriter& graph, ValueId value, const Shape& shape) {
  return value == kNoValue || graph.shape(value) == shape ? value : graph.EmitReshape(value, shape);
}

bool Has(const Labels& labels, size_t label) { return std::ranges::count(labels, label) != 0; }

Labels Concatenated(Labels first, const Labels& second, const Labels& third) {
  first.insert(first.end(), second.begin(), second.end());
  first.insert(first.end(), third.begin(), third.end());
  return first;
}

// A value with a label for each axis.
struct Operand {
  ValueId value;
  Labels labels;
  Shape shape;

  size_t AxisOf(size_t label) const { return std::ranges::find(labels, label) - labels.begin(); }

  Shape ExtentsOf(const Labels& some) const {
    Shape extents;
    for (const size_t label : some) extents.push_back(shape[AxisOf(label)]);
    return extents;
  }

  ValueId EmitInOrder(Rewriter& graph, const Labels& order) const {
    std::vector<int64_t> perm;
    for (const size_t label : order) perm.push_back(AxisOf(label));
    return order == labels ? value : graph.EmitTranspose(value, std::move(perm));
  }

  ValueId EmitMatrices(Rewriter& graph, const Labels& batch, const Labels& rows, const Labels& columns) const {
    Shape matrices = ExtentsOf(batch);
    matrices.insert(matrices.end(), {ProductOf(ExtentsOf(rows)), ProductOf(ExtentsOf(columns))});
    return EmitInShape(graph, EmitInOrder(graph, Concatenated(batch, rows, columns)), matrices);
  }
};

ValueId PairAsMatMul(Rewriter& graph, const Node& node) {
  const ops::Equation einsum = EquationOf(graph, node);
  // Matrix units take neither integers nor float64, for which a device may still have an Einsum.
  const DType dtype = graph.dtype(node.outputs[0]);
  if (!IsFloat(dtype) || dtype == DType::kFloat64 || node.inputs.size() != 2 || !einsum.IsOneStep()) return kNoValue;
  Operand left{node.inputs[0], einsum.operands[0], *graph.shape(node.inputs[0])};
  Operand right{node.inputs[1], einsum.operands[1], *graph.shape(node.inputs[1])};
  const Operand result{node.outputs[0], einsum.result, *graph.shape(node.outputs[0])};
  // Columns that come last need no transposition afterwards.
  if (!result.labels.empty() && !Has(right.labels, result.labels.back())) std::swap(left, right);
  Labels batch;
  Labels rows;
  Labels columns;
  for (const size_t label : result.labels) {
    (!Has(left.labels, label) ? columns : Has(right.labels, label) ? batch : rows).push_back(label);
  }
  Labels summed = left.labels;
  std::erase_if(summed, [&](size_t label) { return Has(result.labels, label); });
  // Einsum also broadcasts along a sum, which MatMul does not.
  if (rows.empty() || columns.empty() || summed.empty() || left.ExtentsOf(summed) != right.ExtentsOf(summed)) {
    return kNoValue;
  }
  const ValueId product = graph.Emit(
      "MatMul", {left.EmitMatrices(graph, batch, rows, summed), right.EmitMatrices(graph, batch, summed, columns)});
  const Labels order = Concatenated(batch, rows, columns);
  const Shape shape = result.ExtentsOf(order);
  return Operand{EmitInShape(graph, product, shape), order, shape}.EmitInOrder(graph, result.labels);
}

constexpr Rule kRules[] = {{"Einsum", PairAsMatMul}};

}  // namespace

std::span<const Rule> EinsumRules() { return kRules; }

}  // namespace upflow::passes
