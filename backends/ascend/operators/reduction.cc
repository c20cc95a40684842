#include "backends/ascend/cann/aclnn_math.h"
#include "backends/ascend/operators/operator.h"
#include "backends/ascend/primitives/network.h"
#include "graph/ops/axes.h"
#include "graph/ops/reduce.h"

namespace upflow::ascend {
namespace {

template <Array (*Formula)(const Array&, const Extents&)>
Result<Array> OverAxes(const Op& op) {
  UF_ASSIGN_OR_RETURN(const auto reduce, ops::Reduce::Parse(op.node(), op[0].rank(), op.known(1)));
  return Formula(op[0], reduce.axes);
}

template <Reduction Kind>
Array Plain(const Array& x, const Extents& axes) {
  return Reduce(Kind, x, axes);
}

Array Real(const Array& x) { return IsFloat(x.dtype) ? Widened(x) : Cast(x, DType::kFloat64); }
Array Sum(const Array& x, const Extents& axes) { return Reduce(Reduction::kSum, x, axes); }
Array L1(const Array& x, const Extents& axes) { return Sum(Abs(x), axes); }

Array SumSquare(const Array& x, const Extents& axes) {
  const Array wide = Widened(x);
  return Sum(wide * wide, axes);
}

Array L2(const Array& x, const Extents& axes) { return Sqrt(SumSquare(Real(x), axes)); }
Array LogSum(const Array& x, const Extents& axes) { return Log(Sum(Real(x), axes)); }

Array LogSumExp(const Array& x, const Extents& axes) {
  const Array real = Real(x);
  const Array peak = Reduce(Reduction::kMax, real, axes);
  // Subtracting an infinite peak would give NaN.
  const Array shift = Where(Less(Abs(peak), Like(peak, Highest(peak.dtype))), peak, Like(peak, 0));
  return Log(Sum(Exp(real - shift), axes)) + shift;
}

// The positions along an axis, shaped to broadcast against `x`.
Array Positions(const Array& x, int64_t axis) { return AlongAxis(Iota(*x.builder, x.dims[axis]), axis, x.rank()); }

// CANN does not say which of equal elements its ArgMax picks, and cannot pick the last.
Array PositionOf(Reduction extreme, const Array& x, int64_t axis, bool last) {
  Array is_extreme = Equal(x, Reduce(extreme, x, {axis}));
  if (IsFloat(x.dtype)) is_extreme = Or(is_extreme, NotEqual(x, x));
  const Array positions = Positions(x, axis);
  const Array candidates = Where(is_extreme, positions, Like(positions, last ? 0 : x.dims[axis] - 1));
  return Reduce(last ? Reduction::kMax : Reduction::kMin, candidates, {axis});
}

template <Reduction Extreme>
Result<Array> ArgReduce(const Op& op) {
  UF_ASSIGN_OR_RETURN(const auto arg, ops::ArgReduce::Parse(op.attributes(), op[0].rank()));
  return PositionOf(Extreme, op[0], arg.axis, arg.select_last_index);
}

template <Array (*Formula)(const Array&, int64_t)>
Result<Array> OverJoinedAxes(const Op& op) {
  UF_ASSIGN_OR_RETURN(const auto axes, ops::Softmax::Parse(op.node(), op[0].rank()));
  const auto [outer, extent, inner] = ops::SplitAt(op[0].dims, axes.begin, axes.end);
  return Formula(Reshape(op[0], inner == 1 ? Extents{outer, extent} : Extents{outer, extent, inner}), 1);
}

Array Hardmax(const Array& x, int64_t axis) {
  return Equal(Positions(x, axis), PositionOf(Reduction::kMax, x, axis, /*last=*/false));
}

// aclnnTopk leaves the order of equal elements open; a stable sort does not.
Result<Array> TopK(const Op& op) {
  UF_ASSIGN_OR_RETURN(const auto top, ops::TopK::Parse(op.attributes(), op[0].rank()));
  const auto axis = static_cast<int64_t>(top.axis);
  const Array x = CastInto(kCubeFloats | kCommonIntegers, op[0], "aclnnSort");
  const Array values = op.builder().Temporary(x.dtype, x.dims);
  const Array indices = op.builder().Temporary(DType::kInt64, x.dims);
  op.builder().Call(UF_ACLNN(Sort), {x, /*stable=*/true, axis, top.largest, Out{values}, Out{indices}});
  const int64_t k = op.dims(op.wants(0) ? 0 : 1)[axis];
  op.Set(1, Slice(indices, axis, 0, k));
  return Slice(values, axis, 0, k);
}

Result<Array> CumSum(const Op& op) {
  UF_ASSIGN_OR_RETURN(const size_t axis, ops::ResolveAxis(op.known(1)->IntAt(0), op[0].rank()));
  const Array x = AsSigned(Widened(op[0]));
  Array y = op.builder().Temporary(x.dtype, x.dims);
  op.builder().Call(UF_ACLNN(CumsumV2),
                    {x, static_cast<int64_t>(axis), op.Int("exclusive", 0), op.Int("reverse", 0), Out{y}});
  return y;
}

template <Reduction Kind>
Result<Array> GlobalPool(const Op& op) {
  return Reduce(Kind, op[0], AxesBetween(2, op[0].rank()));
}

Result<Array> GlobalLpPool(const Op& op) {
  const double p = op.node().opset < 2 ? op.Float("p", 2) : op.Int("p", 2);
  const Array x = Abs(Widened(op[0]));
  return Pow(Sum(Pow(x, Like(x, p)), AxesBetween(2, x.rank())), Like(x, 1 / p));
}

Result<Array> LpNormalization(const Op& op) {
  const Array x = Widened(op[0]);
  const Array norm = (op.Int("p", 2) == 1 ? L1 : L2)(x, {op.Axis(-1)});
  return Where(Equal(norm, Like(x, 0)), Like(x, 0), x / norm);
}

constexpr Operator kOperators[] = {
    {"ReduceSum", OverAxes<Sum>},
    {"ReduceMean", OverAxes<Plain<Reduction::kMean>>},
    {"ReduceMax", OverAxes<Plain<Reduction::kMax>>},
    {"ReduceMin", OverAxes<Plain<Reduction::kMin>>},
    {"ReduceProd", OverAxes<Plain<Reduction::kProduct>>},
    {"ReduceL1", OverAxes<L1>},
    {"ReduceL2", OverAxes<L2>},
    {"ReduceSumSquare", OverAxes<SumSquare>},
    {"ReduceLogSum", OverAxes<LogSum>},
    {"ReduceLogSumExp", OverAxes<LogSumExp>},
    {"ArgMax", ArgReduce<Reduction::kMax>},
    {"ArgMin", ArgReduce<Reduction::kMin>},
    {"Softmax", OverJoinedAxes<Softmax>},
    {"LogSoftmax", OverJoinedAxes<LogSoftmax>},
    {"Hardmax", OverJoinedAxes<Hardmax>},
    {.name = "TopK", .lower = TopK, .types = kAllNumbers & ~(kF64 | kU64)},
    {.name = "CumSum", .lower = CumSum, .host_inputs = Inputs(1)},
    {"GlobalAveragePool", GlobalPool<Reduction::kMean>},
    {"GlobalMaxPool", GlobalPool<Reduction::kMax>},
    {"GlobalLpPool", GlobalLpPool},
    {"LpNormalization", LpNormalization},
};

}  // namespace

std::span<const Operator> ReductionOperators() { return kOperators; }

}  // namespace upflow::ascend
