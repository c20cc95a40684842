#include "backends/ascend/cann/aclnn_math.h"
#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/cann/aclnn_transformer.h"
#include "backends/ascend/operators/operator.h"
#include "backends/ascend/primitives/attention.h"
#include "graph/ops/attention/rotary.h"
#include "graph/ops/attention/tensor_scatter.h"

namespace upflow::ascend {
namespace {

Array HeadsSwappedIf(bool heads_inner, const Array& x) { return heads_inner ? SwapAxes(x, 1, 2) : x; }

Result<Array> LowerAttention(const Op& op) {
  using enum ops::Attention::Input;
  UF_ASSIGN_OR_RETURN(const auto attention, ops::Parse<ops::Attention>(op.node()));
  const auto [result, scores] = Attention(attention,
                                          {.query = HeadsSwappedIf(attention.query_heads_inner, op[kQuery]),
                                           .key = HeadsSwappedIf(attention.key_heads_inner, op[kKey]),
                                           .value = HeadsSwappedIf(attention.value_heads_inner, op[kValue]),
                                           .bias = op[kBias],
                                           .mask = op[kMask],
                                           .starts = op[kStarts],
                                           .lengths = op[kLengths],
                                           .sinks = op[kSinks]},
                                          op.wants(1));
  op.Set(1, scores);
  return HeadsSwappedIf(attention.result_heads_inner, result);
}

// Turns whole heads, by tables of their size.
Array Rotated(const Array& x, const Array& cos, const Array& sin, bool interleaved) {
  constexpr int64_t kLongestHead = 895;
  Builder& builder = *x.builder;
  const int64_t size = x.dims[3];
  if (!builder.compiles() && builder.Has(UF_ACLNN(RotaryPositionEmbedding)) && Contains(kCubeFloats, x.dtype) &&
      size <= kLongestHead) {
    const Extents dims = BroadcastDims(cos.dims, sin.dims);
    Array y = builder.Temporary(x.dtype, x.dims);
    builder.Call(UF_ACLNN(RotaryPositionEmbedding),
                 {x, Contiguous(Expand(cos, dims)), Contiguous(Expand(sin, dims)), int64_t{interleaved}, Out{y}});
    return y;
  }
  const int64_t distance = interleaved ? 1 : size / 2;
  const Array pairs = Reshape(x, {x.count() / (2 * distance), 2, distance});
  return x * cos + Reshape(Concat({-Slice(pairs, 1, 1, 1), Slice(pairs, 1, 0, 1)}, 1), x.dims) * sin;
}

Result<Array> Rotary(const Op& op) {
  UF_ASSIGN_OR_RETURN(const auto rotary, ops::Parse<ops::Rotary>(op.node()));
  const Array x = op[0];
  if (op[1].count() == 0) return op[0];
  const auto full = [&](size_t input) {
    Array table = WithRank(op[input], 4);
    if (rotary.full_tables) return table;
    return rotary.interleaved ? RepeatEach(table, 3, 2) : Concat({table, table}, 3);
  };
  const Array cos = full(1);
  const int64_t turned = cos.dims[3];
  if (turned == x.dims[3]) return Rotated(x, cos, full(2), rotary.interleaved);
  return Concat(
      {Rotated(Slice(x, 3, 0, turned), cos, full(2), rotary.interleaved), Slice(x, 3, turned, x.dims[3] - turned)}, 3);
}

Result<Array> TensorScatter(const Op& op) {
  UF_ASSIGN_OR_RETURN(const auto scatter, ops::Parse<ops::TensorScatter>(op.node()));
  const Array cache = op[0];
  const Array update = op[1];
  if (update.count() == 0) return op[0];
  const int64_t axis = scatter.AxisIn(cache.rank());
  const int64_t capacity = cache.dims[axis];
  const int64_t length = update.dims[axis];
  Array rows = AlongAxis(Iota(op.builder(), length), axis, cache.rank());
  if (op[2]) {
    const Array starts = CheckedPositions(op[2], scatter.is_circular ? INT64_MAX - length : capacity - length + 1);
    rows = rows + AlongAxis(starts, 0, cache.rank());
    if (scatter.is_circular) rows = Remainder(rows, Like(rows, capacity));
  }
  constexpr int64_t kReplace = 0;
  Array y = op.builder().Temporary(AsSigned(cache).dtype, cache.dims);
  op.builder().Call(UF_ACLNN(Scatter),
                    {AsSigned(cache), axis, Expand(rows, update.dims), AsSigned(update), kReplace, Out{y}});
  return y;
}

constexpr Operator kOperators[] = {
    {.name = "Attention", .lower = LowerAttention, .domain = kUpflowDomain},
    {.name = "Rotary", .lower = Rotary, .domain = kUpflowDomain},
    {"TensorScatter", TensorScatter},
};

}  // namespace

std::span<const Operator> TransformerOperators() { return kOperators; }

}  // namespace upflow::ascend
