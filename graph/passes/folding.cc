#include "graph/passes/folding.h"

#include <algorithm>
#include <set>

#include "graph/ops/op.h"

namespace upflow::passes {
namespace {

// About a second of a reference kernel.
constexpr double kMostFlops = 1 << 29;

bool IsWorthFolding(const Graph& graph, const Node& node) {
  int64_t budget = kLargestSmallTensor;
  for (const ValueId input : std::set(node.inputs.begin(), node.inputs.end())) {
    if (input != kNoValue) budget += graph.constant(input)->count();
  }
  std::optional<Extents> first;
  for (const ValueId output : node.outputs) {
    if (output == kNoValue) continue;
    const Type& type = graph.type(output);
    const std::optional<Extents> extents = type.shape ? StaticExtents(*type.shape) : std::nullopt;
    // What depends on data is about as large as the data.
    if (!extents) return FindOp(node)->Has(kDataDependent) && budget <= 2 * kLargestSmallTensor;
    budget -= CountOf(*extents);
    if (budget < 0) return false;
    if (!first) first = extents;
  }
  std::vector<ExtentsView> inputs;
  inputs.reserve(node.inputs.size());
  for (const ValueId input : node.inputs) {
    inputs.push_back(input == kNoValue ? ExtentsView() : ExtentsView(graph.constant(input)->dims()));
  }
  return first && EstimateFlops(node, inputs, *first) <= kMostFlops;
}

}  // namespace

std::optional<std::vector<Tensor>> FoldNode(const Graph& graph, const Node& node, const Evaluator& evaluate) {
  std::vector<const Tensor*> inputs;
  for (const ValueId input : node.inputs) {
    inputs.push_back(graph.constant(input));
    if (input != kNoValue && inputs.back() == nullptr) return std::nullopt;
  }
  const OpDef& op = *FindOp(node);
  if (op.Has(kRandom) || op.Has(kStructural) || !IsWorthFolding(graph, node)) return std::nullopt;
  if (op.Has(kView) && node.outputs.size() == 1) {
    return std::vector{inputs[0]->Reshaped(*StaticExtents(*graph.type(node.outputs[0]).shape))};
  }

  Result<std::vector<Tensor>> outputs = evaluate(node, inputs);
  if (!outputs.ok() || outputs->size() != node.outputs.size()) return std::nullopt;
  for (Tensor& output : *outputs) {
    if (output.dtype() != DType::kString) continue;
    // The characters may belong to an input, which is about to go.
    Result<Tensor> copy = output.Clone();
    if (!copy.ok()) return std::nullopt;
    output = *std::move(copy);
  }
  return *std::move(outputs);
}

}  // namespace upflow::passes
