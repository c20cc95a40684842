#include "backends/ascend/cann/aclnn_math.h"
#include "backends/ascend/operators/operator.h"
#include "backends/ascend/primitives/network.h"
#include "graph/ops/axes.h"
#include "graph/ops/image/window.h"
#include "graph/ops/normalization/norm.h"
#include "graph/ops/reduction/reduce.h"

namespace upflow::ascend {
namespace {

template <Array (*Formula)(const Array&, const Extents&)>
Result<Array> OverAxes(const ops::Reduce& reduce, const Op& op) {
  UF_ASSIGN_OR_RETURN(const Extents axes, reduce.AxesOf(op[0].rank(), ops::ListOf(op.known(1))));
  return Formula(op[0], axes);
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
Result<Array> ArgReduce(const ops::ArgReduce& arg, const Op& op) {
  return PositionOf(Extreme, op[0], arg.axis.In(op[0].rank()), arg.select_last_index);
}

template <Array (*Formula)(const Array&, int64_t)>
Result<Array> OverOneAxis(const ops::Softmax& softmax, const Op& op) {
  const auto [outer, extent, inner] = ops::SplitAt(op[0].dims, softmax.axis.In(op[0].rank()));
  return Formula(Reshape(op[0], inner == 1 ? Extents{outer, extent} : Extents{outer, extent, inner}), 1);
}

Array Hardmax(const Array& x, int64_t axis) {
  return Equal(Positions(x, axis), PositionOf(Reduction::kMax, x, axis, /*last=*/false));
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
  return Reduce(Kind, op[0], AxesBetween(2, op[0].rank()));
}

Result<Array> GlobalLpPool(const ops::GlobalLpPool& pool, const Op& op) {
  const double p = pool.p;
  const Array x = Abs(Widened(op[0]));
  return Pow(Sum(Pow(x, Like(x, p)), AxesBetween(2, x.rank())), Like(x, 1 / p));
}

Result<Array> LpNormalization(const ops::LpNorm& lp, const Op& op) {
  const Array x = Widened(op[0]);
  const Array norm = (lp.p == 1 ? L1 : L2)(x, {static_cast<int64_t>(lp.axis.In(x.rank()))});
  return Where(Equal(norm, Like(x, 0)), Like(x, 0), x / norm);
}

constexpr Operator kOperators[] = {
    {"ReduceSum", Parsed<OverAxes<Sum>>},
    {"ReduceMean", Parsed<OverAxes<Plain<Reduction::kMean>>>},
    {"ReduceMax", Parsed<OverAxes<Plain<Reduction::kMax>>>},
    {"ReduceMin", Parsed<OverAxes<Plain<Reduction::kMin>>>},
    {"ReduceProd", Parsed<OverAxes<Plain<Reduction::kProduct>>>},
    {"ReduceL1", Parsed<OverAxes<L1>>},
    {"ReduceL2", Parsed<OverAxes<L2>>},
    {"ReduceSumSquare", Parsed<OverAxes<SumSquare>>},
    {"ReduceLogSum", Parsed<OverAxes<LogSum>>},
    {"ReduceLogSumExp", Parsed<OverAxes<LogSumExp>>},
    {"ArgMax", Parsed<ArgReduce<Reduction::kMax>>},
    {"ArgMin", Parsed<ArgReduce<Reduction::kMin>>},
    {"Softmax", Parsed<OverOneAxis<Softmax>>},
    {"LogSoftmax", Parsed<OverOneAxis<LogSoftmax>>},
    {"Hardmax", Parsed<OverOneAxis<Hardmax>>},
    {.name = "TopK", .lower = Parsed<TopK>, .types = kAllNumbers & ~(kF64 | kU64)},
    {.name = "CumSum", .lower = Parsed<CumSum>, .host_inputs = Inputs(1)},
    {"GlobalAveragePool", GlobalPool<Reduction::kMean>},
    {"GlobalMaxPool", GlobalPool<Reduction::kMax>},
    {"GlobalLpPool", Parsed<GlobalLpPool>},
    {"LpNormalization", Parsed<LpNormalization>},
};

}  // namespace

std::span<const Operator> ReductionOperators() { return kOperators; }

}  // namespace upflow::ascend
