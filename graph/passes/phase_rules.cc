// PyTorch exports atan2(y, x) as Atan(y / x), plus or minus pi by `y > 0` where x is negative. At y = 0 that gives -pi,
// where PyTorch gives pi. Vocoders meet this in every frame, as the first bin of an STFT has no imaginary part. Unless
// the frames' length is a power of two, ONNX Runtime's rounding hides the fault; our exact zero would not.

#include <bit>
#include <cmath>
#include <numbers>

#include "graph/passes/rules.h"

namespace upflow::passes {
namespace {

// The other operand of an Add or Sub of pi.
ValueId WithoutPi(const Rewriter& graph, ValueId value, std::string_view op) {
  const Node* node = graph.Producer(value, op);
  const bool is_pi = node != nullptr && std::abs(graph.Scalar(node->inputs[1]).value_or(0) - std::numbers::pi) < 1e-6;
  return is_pi ? node->inputs[0] : kNoValue;
}

// 0 unless `part` is picked from an STFT whose frames have a known length.
int64_t FrameLengthBehind(const Rewriter& graph, ValueId part) {
  const Node* node = graph.Producer(part, "Gather");
  if (node != nullptr) node = graph.Producer(node->inputs[0]);
  if (node != nullptr && node->Is("Transpose")) node = graph.Producer(node->inputs[0]);
  if (node == nullptr || !node->Is("STFT")) return 0;
  const ValueId window = node->input(2), length = node->input(3);
  if (window != kNoValue && graph.rank(window) == 1) {
    const Dim extent = graph.shape(window)->front();
    if (extent.is_static()) return extent.value();
  }
  const std::optional<Tensor> stated = length != kNoValue ? graph.Constant(length) : std::nullopt;
  return stated && stated->count() == 1 ? stated->IntAt(0) : 0;
}

ValueId TurnUpAtZero(Rewriter& graph, const Node& where) {
  const Node* is_above = graph.Producer(where.inputs[0], "Greater");
  if (is_above == nullptr || graph.Scalar(is_above->inputs[1]) != 0.0) return kNoValue;
  const ValueId y = is_above->inputs[0], angle = WithoutPi(graph, where.inputs[1], "Add");
  if (angle == kNoValue || angle != WithoutPi(graph, where.inputs[2], "Sub")) return kNoValue;
  const Node* atan = graph.Producer(angle, "Atan");
  const Node* slope = atan != nullptr ? graph.Producer(atan->inputs[0], "Div") : nullptr;
  if (slope == nullptr || slope->inputs[0] != y) return kNoValue;
  const int64_t length = FrameLengthBehind(graph, y);
  if (length <= 0 || std::has_single_bit(static_cast<uint64_t>(length))) return kNoValue;
  return graph.Emit("Where",
                    {graph.Emit("GreaterOrEqual", {y, is_above->inputs[1]}), where.inputs[1], where.inputs[2]});
}

constexpr Rule kRules[] = {{"Where", TurnUpAtZero}};

}  // namespace

std::span<const Rule> PhaseRules() { return kRules; }

}  // namespace upflow::passes
