// PyTorch exports atan2(y, x) as Atan(y / x), plus or minus pi by `y > 0` where x is negative. At y = 0 that gives -pi,
// where PyTorch gives pi. Vocoders meet this in every frame, as the first bin of an STFT has no imaginary part. Unless
// the frames' length is a power of two, ONNX Runtime's rounding hides the fault; our exact zero would not.
//
// The rewrite gives what an imaginary part that was rounded upwards would. Only a silent frame's is 0 in every STFT,
// and its slope is NaN either way. That holds for the two parts of one bin, so nothing else is matched.

#include <bit>
#include <cmath>
#include <numbers>

#include "graph/ops/movement/indexing.h"
#include "graph/ops/movement/rearrange.h"
#include "graph/passes/rules.h"

namespace upflow::passes {
namespace {

// The other operand of an Add or Sub of pi.
ValueId WithoutPi(const Rewriter& graph, ValueId value, std::string_view op) {
  const Node* node = graph.Producer(value, op);
  const bool is_pi = node != nullptr && std::abs(graph.Scalar(node->inputs[1]).value_or(0) - std::numbers::pi) < 1e-6;
  return is_pi ? node->inputs[0] : kNoValue;
}

constexpr int64_t kPartAxis = 3, kReal = 0, kImaginary = 1;

// What `part` is picked from.
ValueId SpectrumOf(const Rewriter& graph, ValueId part, int64_t index) {
  const Node* gather = graph.Producer(part, "Gather");
  if (gather == nullptr || graph.Scalar(gather->inputs[1]) != index) return kNoValue;
  return ops::As<ops::Gather>(*gather).axis.In(kPartAxis + 1) == kPartAxis ? gather->inputs[0] : kNoValue;
}

// 0 unless `spectrum` is that of an STFT whose frames have a known length.
int64_t FrameLengthBehind(const Rewriter& graph, ValueId spectrum) {
  const Node* node = graph.Producer(spectrum);
  if (node != nullptr && node->Is("Transpose")) {
    const Extents order = ops::As<ops::Transpose>(*node).Permutation(kPartAxis + 1);
    node = !order.empty() && order.back() == kPartAxis ? graph.Producer(node->inputs[0]) : nullptr;
  }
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
  const ValueId spectrum = SpectrumOf(graph, y, kImaginary);
  if (spectrum == kNoValue || spectrum != SpectrumOf(graph, slope->inputs[1], kReal)) return kNoValue;
  const int64_t length = FrameLengthBehind(graph, spectrum);
  if (length <= 0 || std::has_single_bit(static_cast<uint64_t>(length))) return kNoValue;
  return graph.Emit("Where",
                    {graph.Emit("GreaterOrEqual", {y, is_above->inputs[1]}), where.inputs[1], where.inputs[2]});
}

constexpr Rule kRules[] = {{"Where", TurnUpAtZero}};

}  // namespace

std::span<const Rule> PhaseRules() { return kRules; }

}  // namespace upflow::passes
