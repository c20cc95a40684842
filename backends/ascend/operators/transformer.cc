#include "backends/ascend/operators/operator.h"
#include "backends/ascend/primitives/network.h"
#include "graph/ops/attention.h"

namespace upflow::ascend {
namespace {

Array HeadsSwappedIf(bool heads_inner, const Array& x) { return heads_inner ? SwapAxes(x, 1, 2) : x; }

Result<Array> ScaledDotProductAttention(const Op& op) {
  UF_ASSIGN_OR_RETURN(const auto attention, ops::ScaledDotProductAttention::Parse(op.attributes()));
  const Array result =
      Attention(HeadsSwappedIf(attention.query_heads_inner, op[0]), HeadsSwappedIf(attention.key_heads_inner, op[1]),
                HeadsSwappedIf(attention.value_heads_inner, op[2]),
                {.scale = attention.scale,
                 .mask = op[3],
                 .nan_to_zero = attention.nan_to_zero,
                 .prefers_heads_inner = attention.result_heads_inner});
  return HeadsSwappedIf(attention.result_heads_inner, result);
}

constexpr Operator kOperators[] = {
    {.name = "ScaledDotProductAttention", .lower = ScaledDotProductAttention, .domain = kUpflowDomain},
};

}  // namespace

std::span<const Operator> TransformerOperators() { return kOperators; }

}  // namespace upflow::ascend
