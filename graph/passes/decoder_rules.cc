// Recognises what exporters write in a decoder's layer besides attention: the rotary embedding and the gated
// activation.

#include <optional>

#include "graph/ops/attention/gated_activation.h"
#include "graph/ops/attention/rotary.h"
#include "graph/ops/elementwise/activation.h"
#include "graph/passes/match.h"
#include "graph/passes/rules.h"

namespace upflow::passes {
namespace {

ValueId EmitOwn(Rewriter& graph, std::string_view op, std::vector<ValueId> inputs, Attributes attributes) {
  return graph.Emit({.domain = std::string(kUpflowDomain),
                     .op = std::string(op),
                     .opset = 1,
                     .attributes = std::move(attributes),
                     .inputs = std::move(inputs)});
}

bool IsLastOfFourAxes(std::optional<double> axis) { return axis == 3.0 || axis == -1.0; }

// Whether `value` is the first or the second half of each head of `x`.
bool IsHalfOf(const Rewriter& graph, ValueId value, ValueId x, int64_t half, int64_t index) {
  const Node* slice = graph.Producer(value, "Slice");
  if (slice == nullptr || slice->inputs[0] != x || slice->input(3) == kNoValue) return false;
  const std::optional<double> start = graph.Scalar(slice->inputs[1]);
  return IsLastOfFourAxes(graph.Scalar(slice->inputs[3])) && graph.shape(value)->back() == half &&
         (start == index * half || start == (index - 2) * half) &&
         (slice->input(4) == kNoValue || graph.Scalar(slice->inputs[4]) == 1.0);
}

// Whether `value` is Concat(-second half, first half) of `x`.
bool IsTurned(const Rewriter& graph, ValueId value, ValueId x) {
  const Node* concat = graph.Producer(value, "Concat");
  if (concat == nullptr || concat->inputs.size() != 2 || graph.rank(x) != 4 || graph.shape(value) != graph.shape(x)) {
    return false;
  }
  const Dim size = graph.shape(x)->back();
  const Node* negation = graph.Producer(concat->inputs[0], "Neg");
  return size.is_static() && size.value() % 2 == 0 && negation != nullptr &&
         IsHalfOf(graph, negation->inputs[0], x, size.value() / 2, 1) &&
         IsHalfOf(graph, concat->inputs[1], x, size.value() / 2, 0);
}

// x * cos + turned(x) * sin.
ValueId RecognizeRotary(Rewriter& graph, const Node& node) {
  if (!IsAtMostFloat32(graph.dtype(node.outputs[0]))) return kNoValue;
  for (const auto& [left, right] : BothOrders(node)) {
    const Node* straight = graph.Producer(left, "Mul");
    const Node* crossed = graph.Producer(right, "Mul");
    if (straight == nullptr || crossed == nullptr) return kNoValue;
    for (const auto& [x, cos] : BothOrders(*straight)) {
      for (const auto& [turned, sin] : BothOrders(*crossed)) {
        if (!IsTurned(graph, turned, x)) continue;
        const Dim size = graph.shape(x)->back();
        const auto is_full = [&](ValueId table) { return graph.rank(table) > 0 && graph.shape(table)->back() == size; };
        if (!is_full(cos) || !is_full(sin)) return kNoValue;
        return EmitOwn(graph, "Rotary", {x, cos, sin}, ops::Rotary{.full_tables = true}.ToAttributes());
      }
    }
  }
  return kNoValue;
}

struct Gate {
  ValueId input;
  ops::GatedActivation::Activation activation;
};

std::optional<Gate> MatchGate(const Rewriter& graph, ValueId value) {
  using enum ops::GatedActivation::Activation;
  const Node* node = graph.uses(value) == 1 ? graph.Producer(value) : nullptr;
  if (node == nullptr) return std::nullopt;
  if (node->Is("Swish") && ops::As<ops::Activation>(*node).alpha == 1) return Gate{node->inputs[0], kSilu};
  if (node->Is("Gelu"))
    return Gate{node->inputs[0], ops::As<ops::Activation>(*node).tanh_approximation ? kGeluTanh : kGelu};
  if (!node->Is("Mul")) return std::nullopt;
  for (const auto& [x, factor] : BothOrders(*node)) {
    const Node* sigmoid = graph.Producer(factor, "Sigmoid");
    if (sigmoid != nullptr && sigmoid->inputs[0] == x && graph.uses(factor) == 1) return Gate{x, kSilu};
  }
  return std::nullopt;
}

// In an image, the activation is better left to the convolution before it.
ValueId RecognizeGatedActivation(Rewriter& graph, const Node& node) {
  if (!IsAtMostFloat32(graph.dtype(node.outputs[0])) || graph.rank(node.outputs[0]) > 3) return kNoValue;
  for (const auto& [activated, up] : BothOrders(node)) {
    const std::optional<Gate> gate = MatchGate(graph, activated);
    if (!gate || graph.shape(gate->input) != graph.shape(up)) continue;
    return EmitOwn(graph, "GatedActivation", {gate->input, up}, ops::GatedActivation{gate->activation}.ToAttributes());
  }
  return kNoValue;
}

constexpr Rule kRules[] = {{"Add", RecognizeRotary}, {"Mul", RecognizeGatedActivation}};

}  // namespace

std::span<const Rule> DecoderRules() { return kRules; }

}  // namespace upflow::passes
