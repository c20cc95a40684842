#include "backends/ascend/operators/cached_attention.h"
#include "backends/ascend/operators/operator.h"
#include "backends/ascend/primitives/attention.h"
#include "backends/ascend/primitives/decoding.h"
#include "graph/ops/attention/cached_attention.h"
#include "graph/ops/attention/rotary.h"
#include "graph/ops/attention/tensor_scatter.h"

namespace upflow::ascend {
namespace {

Array HeadsSwappedIf(bool heads_inner, const Array& x) { return heads_inner ? SwapAxes(x, 1, 2) : x; }

Result<Array> LowerAttention(const Op& op) {
  using enum ops::Attention::Input;
  UF_ASSIGN_OR_RETURN(const auto attention, ops::Parse<ops::Attention>(op.node()));
  const Array value = HeadsSwappedIf(attention.value_heads_inner, op[kValue]);
  const Array lengths = op[kLengths] ? CheckedPositions(op[kLengths], value.dims[2] + 1) : Array{};
  const auto [result, scores] = Attention(attention,
                                          {.query = HeadsSwappedIf(attention.query_heads_inner, op[kQuery]),
                                           .key = HeadsSwappedIf(attention.key_heads_inner, op[kKey]),
                                           .value = value,
                                           .bias = op[kBias],
                                           .mask = op[kMask],
                                           .starts = op[kStarts],
                                           .lengths = lengths,
                                           .sinks = op[kSinks]},
                                          op.wants(1));
  op.Set(1, scores);
  return HeadsSwappedIf(attention.result_heads_inner, result);
}

Result<Array> Rotary(const Op& op) {
  UF_ASSIGN_OR_RETURN(const auto rotary, ops::Parse<ops::Rotary>(op.node()));
  if (op[1].count() == 0) return op[0];
  const auto full = [&](size_t input) {
    Array table = WithRank(op[input], 4);
    if (rotary.full_tables) return table;
    return rotary.interleaved ? RepeatEach(table, 3, 2) : Concat({table, table}, 3);
  };
  return Rotate(op[0], {.cos = full(1), .sin = full(2), .interleaved = rotary.interleaved});
}

Result<Array> TensorScatter(const Op& op) {
  UF_ASSIGN_OR_RETURN(const auto scatter, ops::Parse<ops::TensorScatter>(op.node()));
  const Array cache = op[0];
  const Array update = op[1];
  const int64_t axis = scatter.AxisIn(cache.rank());
  const int64_t capacity = cache.dims[axis];
  const int64_t length = update.dims[axis];
  if (!op[2] || update.count() == 0)
    return Append(cache, update, Dense(Full(op.builder(), DType::kInt64, {cache.dims[0]}, 0)), axis, capacity);
  if (scatter.is_circular) return AppendCircularly(cache, update, CheckedPositions(op[2], INT64_MAX - length), axis);
  return Append(cache, update, CheckedPositions(op[2], capacity - length + 1), axis, capacity);
}

Result<Array> GatedActivation(const Op& /*op*/) { return Unsupported("CANN's call takes its operands as one tensor"); }

constexpr uint32_t kProgress =
    Inputs(ops::CachedAttention::kStarts, ops::CachedAttention::kLengths, ops::CachedAttention::kCapacity);

constexpr Operator kOperators[] = {
    {.name = "Attention", .lower = LowerAttention, .domain = kUpflowDomain},
    {.name = "CachedAttention",
     .lower = LowerCachedAttention,
     .types = kCubeFloats,
     .domain = kUpflowDomain,
     .updated_inputs = kProgress},
    {.name = "GatedActivation", .lower = GatedActivation, .domain = kUpflowDomain},
    {.name = "Rotary", .lower = Rotary, .domain = kUpflowDomain},
    {"TensorScatter", TensorScatter},
};

}  // namespace

std::span<const Operator> TransformerOperators() { return kOperators; }

}  // namespace upflow::ascend
