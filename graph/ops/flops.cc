#include "graph/ops/attention.h"
#include "graph/ops/op.h"
#include "graph/ops/quantization.h"

namespace upflow {

double EstimateFlops(const Node& node, std::span<const ExtentsView> inputs, ExtentsView output) {
  const auto count = [](ExtentsView dims) { return static_cast<double>(CountOf(dims)); };
  const double results = count(output);
  if (results == 0) return 0;
  if (node.op == "MatMul" || node.op == "MatMulInteger" || node.op == "QLinearMatMul" ||
      node.Is(ops::BlockQuantizedMatMul::kName, kUpflowDomain)) {
    return 2 * results * static_cast<double>(inputs[0].back());
  }
  if (node.Is("Gemm")) return 2 * count(inputs[0]) * static_cast<double>(output[1]);
  if (node.Is("Conv") || node.Is("ConvInteger")) return 2 * results * count(inputs[1].subspan(1));
  if (node.Is("QLinearConv")) return 2 * results * count(inputs[3].subspan(1));
  if (node.Is("ConvTranspose")) return 2 * count(inputs[0]) * count(inputs[1].subspan(1));
  if (node.Is("ScaledDotProductAttention", kUpflowDomain)) {
    const Result<ops::ScaledDotProductAttention> op = ops::ScaledDotProductAttention::Parse(node.attributes);
    const int64_t keys = inputs[1][op.ok() && op->key_heads_inner ? 1 : 2];
    return 2 * count(output.first(3)) * static_cast<double>(keys * (inputs[0][3] + output[3]));
  }
  return results;
}

}  // namespace upflow
