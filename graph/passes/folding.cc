#include "graph/passes/folding.h"

#include <algorithm>
#include <set>

#include "graph/ops/ml/ml.h"
#include "graph/ops/op.h"

namespace upflow::passes {
namespace {

// About a second of a reference kernel.
constexpr double kMostFlops = 1 << 29;
constexpr double kFlopsPerElement = 16;
constexpr double kBudgetOfAnyModel = 1 << 26;
// Unpacking and dequantising a weight reads and writes it some twenty times.
constexpr double kBudgetPerWeight = 64;

// Bodies share the constants that they capture.
double CountWeights(const Graph& graph, std::set<const void*>& seen) {
  double count = 0;
  for (const Value& value : graph.values) {
    if (value.constant && seen.insert(value.constant->data()).second) count += value.constant->count();
  }
  for (const Node& node : graph.nodes) {
    for (const Attributes::Entry& attribute : node.attributes.entries()) {
      if (const auto* body = std::get_if<std::shared_ptr<const Graph>>(&attribute.value)) {
        count += CountWeights(**body, seen);
      }
    }
  }
  return count;
}

// The work on strings follows their lengths, and that of a classical model its attributes. Extents tell neither.
bool HasKnownCost(const Graph& graph, const Node& node) {
  const auto is_text = [&](ValueId value) { return value != kNoValue && graph.type(value).dtype == DType::kString; };
  return node.domain != ops::kMlDomain && std::ranges::none_of(node.inputs, is_text) &&
         std::ranges::none_of(node.outputs, is_text);
}

// A kernel may walk the other axes of an empty tensor, and those can be as long as they like.
Extents AtLeastOne(Extents dims) {
  std::ranges::replace(dims, 0, 1);
  return dims;
}

// Nothing if the node is better left to the run.
std::optional<double> CostOf(const Graph& graph, const Node& node) {
  double read = 0;
  std::vector<Extents> inputs;
  for (const ValueId input : node.inputs) {
    read += CountOf(inputs.emplace_back(input == kNoValue ? Extents() : AtLeastOne(graph.constant(input)->dims())));
  }
  double room = kLargestSmallTensor;
  for (const ValueId input : std::set(node.inputs.begin(), node.inputs.end())) {
    if (input != kNoValue) room += graph.constant(input)->count();
  }
  double written = 0;
  std::vector<Extents> outputs;
  for (const ValueId output : node.outputs) {
    if (output == kNoValue) continue;
    const Type& type = graph.type(output);
    const std::optional<Extents> extents = type.shape ? StaticExtents(*type.shape) : std::nullopt;
    // What depends on data is about as large as the data.
    if (!extents && (!FindOp(node)->Has(kDataDependent) || read > kLargestSmallTensor)) return std::nullopt;
    written += CountOf(outputs.emplace_back(AtLeastOne(extents.value_or(Extents()))));
  }
  const double flops = EstimateFlops(node, std::vector<ExtentsView>(inputs.begin(), inputs.end()), outputs[0]);
  if (written > room || flops > kMostFlops) return std::nullopt;
  return read + written + flops / kFlopsPerElement;
}

}  // namespace

Folder::Folder(const Graph& model, const Evaluator& evaluate) : evaluate_(evaluate) {
  std::set<const void*> seen;
  budget_ = kBudgetOfAnyModel + kBudgetPerWeight * CountWeights(model, seen);
}

std::optional<std::vector<Tensor>> Folder::Fold(const Graph& graph, const Node& node) {
  std::vector<const Tensor*> inputs;
  for (const ValueId input : node.inputs) {
    inputs.push_back(graph.constant(input));
    if (input != kNoValue && inputs.back() == nullptr) return std::nullopt;
  }
  const OpDef& op = *FindOp(node);
  if (op.Has(kView) && node.outputs.size() == 1) {
    return std::vector{inputs[0]->Reshaped(*StaticExtents(*graph.type(node.outputs[0]).shape))};
  }
  if (op.Has(kRandom) || op.Has(kStructural) || !HasKnownCost(graph, node)) return std::nullopt;
  const std::optional<double> cost = CostOf(graph, node);
  if (!cost || *cost > budget_) return std::nullopt;
  budget_ -= *cost;

  Result<std::vector<Tensor>> outputs = evaluate_(node, inputs);
  if (!outputs.ok() || outputs->size() != node.outputs.size()) return std::nullopt;
  return *std::move(outputs);
}

}  // namespace upflow::passes
