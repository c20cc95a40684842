#include "backends/ascend/cann/aclnn_math.h"
#include "backends/ascend/operators/operator.h"
#include "backends/ascend/primitives/network.h"
#include "graph/ops/axes.h"
#include "graph/ops/formula.h"
#include "graph/ops/reduction/reduce.h"

namespace upflow::ascend {
namespace {

template <Reduction Kind>
Result<Array> OverAxes(const ops::Reduce& reduce, const Op& op) {
  UF_ASSIGN_OR_RETURN(const Extents axes, reduce.AxesOf(op[0].rank(), ops::ListOf(op.known(1))));
  return Reduce(Kind, op[0], axes);
}

// CANN does not say which of equal elements its ArgMax picks, and cannot pick the last.
Array PositionOf(Reduction extreme, const Array& x, int64_t axis, bool last) {
  Array is_extreme = Equal(x, Reduce(extreme, x, {axis}));
  if (IsFloat(x.dtype)) is_extreme = Or(is_extreme, NotEqual(x, x));
  const Array positions = AlongAxis(Iota(*x.builder, x.dims[axis]), axis, x.rank());
  const Array candidates = Where(is_extreme, positions, Like(positions, last ? 0 : x.dims[axis] - 1));
  return Reduce(last ? Reduction::kMax : Reduction::kMin, candidates, {axis});
}

template <Reduction Extreme>
Result<Array> ArgReduce(const ops::ArgReduce& arg, const Op& op) {
  return PositionOf(Extreme, op[0], arg.axis.In(op[0].rank()), arg.select_last_index);
}

template <Array (*Formula)(const Array&, int64_t)>
Result<Array> OverOneAxis(const ops::Softmax& softmax, const Op& op) {
  const auto [outer, extent, inner] = ops::SplitAt(op[0].dims, softmax.axis.In(op[0].rank()));
  return Formula(Reshape(op[0], inner == 1 ? Extents{outer, extent} : Extents{outer, extent, inner}), 1);
}

// aclnnTopk leaves the order of equal elements open; a stable sort does not.
Result<Array> TopK(const ops::TopK& top, const Op& op) {
  const auto axis = static_cast<int64_t>(top.axis.In(op[0].rank()));
  const Array x = CastInto(kCubeFloats | kCommonIntegers, op[0], "aclnnSort");
  const Array values = op.builder().Temporary(x.dtype, x.dims);
  const Array indices = op.builder().Temporary(DType::kInt64, x.dims);
  op.builder().Call(UF_ACLNN(Sort), {x, /*stable=*/true, axis, top.largest, Out{values}, Out{indices}});
  const int64_t k = op.dims(op.wants(0) ? 0 : 1)[axis];
  op.Set(1, Slice(indices, axis, 0, k));
  return Slice(values, axis, 0, k);
}

Result<Array> CumSum(const ops::Cumulative& sum, const Op& op) {
  UF_ASSIGN_OR_RETURN(const size_t axis, ops::ResolveAxis(op.known(1)->IntAt(0), op[0].rank()));
  const Array x = AsSigned(Widened(op[0]));
  Array y = op.builder().Temporary(x.dtype, x.dims);
  op.builder().Call(UF_ACLNN(CumsumV2),
                    {x, static_cast<int64_t>(axis), int64_t{sum.exclusive}, int64_t{sum.reverse}, Out{y}});
  return y;
}

template <Reduction Kind>
Result<Array> GlobalPool(const Op& op) {
  return Reduce(Kind, op[0], ops::AxesBetween(2, op[0].rank()));
}

constexpr Operator kOperators[] = {
    {"ReduceSum", Parsed<OverAxes<Reduction::kSum>>},
    {"ReduceMean", Parsed<OverAxes<Reduction::kMean>>},
    {"ReduceMax", Parsed<OverAxes<Reduction::kMax>>},
    {"ReduceMin", Parsed<OverAxes<Reduction::kMin>>},
    {"ReduceProd", Parsed<OverAxes<Reduction::kProduct>>},
    {"ArgMax", Parsed<ArgReduce<Reduction::kMax>>},
    {"ArgMin", Parsed<ArgReduce<Reduction::kMin>>},
    {"Softmax", Parsed<OverOneAxis<Softmax>>},
    {"LogSoftmax", Parsed<OverOneAxis<LogSoftmax>>},
    {.name = "TopK", .lower = Parsed<TopK>, .types = kAllNumbers & ~(kF64 | kU64)},
    {.name = "CumSum", .lower = Parsed<CumSum>, .host_inputs = Inputs(1)},
    {"GlobalAveragePool", GlobalPool<Reduction::kMean>},
    {"GlobalMaxPool", GlobalPool<Reduction::kMax>},
};

}  // namespace

std::span<const Operator> ReductionOperators() { return kOperators; }

}  // namespace upflow::ascend
