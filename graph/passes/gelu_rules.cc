// Recognises Gelu: x * 0.5 * (1 + Erf(p(x))), or the same with Tanh. Models spell p in many ways, so it is multiplied
// out and its coefficients are compared.

#include <algorithm>
#include <cmath>
#include <numbers>

#include "graph/passes/match.h"
#include "graph/passes/rules.h"

namespace upflow::passes {
namespace {

using Cubic = std::array<double, 4>;  // The coefficient of each power.

constexpr int kDeepestSpelling = 6;

std::optional<Cubic> Multiply(const std::optional<Cubic>& a, const std::optional<Cubic>& b) {
  if (!a || !b) return std::nullopt;
  Cubic product{};
  for (size_t i = 0; i < a->size(); ++i) {
    for (size_t j = 0; j < b->size(); ++j) {
      const double term = (*a)[i] * (*b)[j];
      if (term == 0) continue;
      if (i + j >= product.size()) return std::nullopt;
      product[i + j] += term;
    }
  }
  return product;
}

// `value` as a polynomial in `x`.
std::optional<Cubic> Expand(const Rewriter& graph, ValueId value, ValueId x, int depth = kDeepestSpelling) {
  if (value == x) return Cubic{0, 1};
  if (const std::optional<double> scalar = graph.Scalar(value)) return Cubic{*scalar};
  const Node* node = graph.Producer(value);
  if (depth == 0 || node == nullptr || node->inputs.size() != 2) return std::nullopt;
  std::optional<Cubic> left = Expand(graph, node->inputs[0], x, depth - 1);
  const std::optional<Cubic> right = left ? Expand(graph, node->inputs[1], x, depth - 1) : std::nullopt;
  if (!right) return std::nullopt;

  const std::optional<double> scalar = graph.Scalar(node->inputs[1]);
  if (node->Is("Mul")) return Multiply(left, right);
  if (node->Is("Div") && scalar) return Multiply(left, Cubic{1 / *scalar});
  if (node->Is("Pow") && scalar == 2.0) return Multiply(left, left);
  if (node->Is("Pow") && scalar == 3.0) return Multiply(left, Multiply(left, left));
  if (!node->Is("Add")) return std::nullopt;
  std::ranges::transform(*left, *right, left->begin(), std::plus());
  return left;
}

// Allows for constants that were rounded to the element type, or typed with six digits.
bool IsClose(const std::optional<Cubic>& found, const Cubic& exact, DType dtype) {
  const double tolerance = dtype == DType::kFloat32 ? 5e-6 : dtype == DType::kFloat16 ? 1e-3 : 8e-3;
  return found &&
         std::ranges::equal(*found, exact, [&](double a, double b) { return std::abs(a - b) <= tolerance * b; });
}

// Replaces x * 0.5 * gate.
ValueId EmitGelu(Rewriter& graph, ValueId x, ValueId gate) {
  constexpr double kErfSlope = 1 / std::numbers::sqrt2;
  constexpr double kTanhSlope = std::numbers::sqrt2 * std::numbers::inv_sqrtpi;
  constexpr double kTanhCubic = 0.044715;

  const std::optional<WithScalar> sum = MatchShifted(graph, gate);
  const Node* curve = sum && sum->scalar == 1 ? graph.Producer(sum->value) : nullptr;
  if (curve == nullptr || !(curve->Is("Erf") || curve->Is("Tanh"))) return kNoValue;
  const bool exact = curve->Is("Erf");
  const Cubic argument = exact ? Cubic{0, kErfSlope} : Cubic{0, kTanhSlope, 0, kTanhSlope * kTanhCubic};
  if (!IsClose(Expand(graph, curve->inputs[0], x), argument, graph.dtype(x))) return kNoValue;
  return graph.Emit("Gelu", {x}, Attributes().Set("approximate", std::string(exact ? "none" : "tanh")));
}

// x, if `value` is x * 0.5.
ValueId Unhalved(const Rewriter& graph, ValueId value) {
  const std::optional<WithScalar> scaled = MatchScaled(graph, value);
  return scaled && scaled->scalar == 0.5 ? scaled->value : kNoValue;
}

ValueId RecognizeGelu(Rewriter& graph, const Node& node) {
  if (!IsAtMostFloat32(graph.dtype(node.outputs[0]))) return kNoValue;
  std::vector<std::pair<ValueId, ValueId>> candidates;  // For x and the gate.
  for (const auto& [a, b] : BothOrders(node)) {
    if (node.Is("Mul")) candidates.insert(candidates.end(), {{Unhalved(graph, a), b}, {a, Unhalved(graph, b)}});
    const bool halves = node.Is("Mul") ? graph.Scalar(b) == 0.5 : b == node.inputs[1] && graph.Scalar(b) == 2.0;
    if (const Node* product = halves ? graph.Producer(a, "Mul") : nullptr) {
      std::ranges::copy(BothOrders(*product), std::back_inserter(candidates));
    }
  }
  for (const auto& [x, gate] : candidates) {
    const ValueId gelu = x == kNoValue ? kNoValue : EmitGelu(graph, x, gate);
    if (gelu != kNoValue) return gelu;
  }
  return kNoValue;
}

constexpr Rule kRules[] = {{"Div", RecognizeGelu}, {"Mul", RecognizeGelu}};

}  // namespace

std::span<const Rule> GeluRules() { return kRules; }

}  // namespace upflow::passes
