#include "backends/ascend/saturation.h"

#include <algorithm>
#include <cmath>
#include <ranges>
#include <string_view>

namespace upflow::ascend {
namespace {

constexpr std::string_view kArithmetic[] = {"Add", "Sub", "Mul", "Div", "Sum", "Neg"};
constexpr std::string_view kMovement[] = {"Cast",      "Concat",  "Expand",    "Flatten", "Gather",  "Identity",
                                          "Pad",       "Reshape", "Slice",     "Split",   "Squeeze", "Tile",
                                          "Transpose", "Trilu",   "Unsqueeze", "Where"};

bool IsArithmetic(const Node& node) { return std::ranges::count(kArithmetic, node.op) > 0; }
bool PassesInfinityOn(const Node& node) { return IsArithmetic(node) || std::ranges::count(kMovement, node.op) > 0; }

bool HoldsInfinity(const Tensor* constant) {
  for (int64_t i = 0; constant != nullptr && IsFloat(constant->dtype()) && i < constant->count(); ++i) {
    if (std::isinf(constant->DoubleAt(i))) return true;
  }
  return false;
}

}  // namespace

std::vector<bool> NodesThatOutputInfinity(const Graph& graph) {
  const auto any = [](const std::vector<bool>& marks, const std::vector<ValueId>& values) {
    return std::ranges::any_of(values, [&](ValueId value) { return value != kNoValue && marks[value]; });
  };
  const auto mark = [](std::vector<bool>& marks, const std::vector<ValueId>& values) {
    for (const ValueId value : values) {
      if (value != kNoValue) marks[value] = true;
    }
  };
  std::vector<bool> reaches_output(graph.values.size());
  for (const Port& output : graph.outputs) reaches_output[output.value] = true;
  for (const Node& node : std::views::reverse(graph.nodes)) {
    if (PassesInfinityOn(node) && any(reaches_output, node.outputs)) mark(reaches_output, node.inputs);
  }
  std::vector<bool> is_infinite(graph.values.size());
  for (ValueId value = 0; value < std::ssize(graph.values); ++value) {
    is_infinite[value] = reaches_output[value] && HoldsInfinity(graph.constant(value));
  }
  std::vector<bool> found;
  found.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) {
    const bool carries = PassesInfinityOn(node) && any(is_infinite, node.inputs) && any(reaches_output, node.outputs);
    if (carries) mark(is_infinite, node.outputs);
    found.push_back(carries && IsArithmetic(node));
  }
  return found;
}

}  // namespace upflow::ascend
