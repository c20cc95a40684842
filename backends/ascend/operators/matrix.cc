#include <algorithm>

#include "backends/ascend/operators/operator.h"
#include "backends/ascend/primitives/network.h"
#include "graph/ops/formula.h"
#include "graph/ops/linear/einsum.h"
#include "graph/ops/linear/matmul.h"

namespace upflow::ascend {
namespace {

Result<Array> MatMulOp(const Op& op) { return MatMul(AsLeftMatrix(op[0]), AsRightMatrix(op[1])); }

Result<Array> Gemm(const ops::Gemm& gemm, const Op& op) {
  const Array c = gemm.beta != 0 ? op[2] : Array{};
  const bool c_is_bias = c && gemm.alpha == 1 && gemm.beta == 1 && WithRank(c, 2).dims == Extents{1, op.dims()[1]};
  MatMulOptions options{.transpose_a = gemm.transpose_a, .transpose_b = gemm.transpose_b};
  if (c_is_bias) options.bias = c;
  if (c_is_bias || (!c && gemm.alpha == 1)) return MatMul(op[0], op[1], options);
  const Array product = Widened(MatMul(WidenedFactor(op[0]), WidenedFactor(op[1]), options)) * gemm.alpha;
  return c ? product + Widened(c) * gemm.beta : product;
}

// An operand of Einsum with one axis for each label of the equation. A repeated label walks a diagonal.
Array ByLabel(const Array& x, const ops::Equation::Labels& labels, size_t label_count) {
  Array view = x;
  view.dims.assign(label_count, 1);
  view.strides.assign(label_count, 0);
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.dims[axis] == 1) continue;
    view.dims[labels[axis]] = x.dims[axis];
    view.strides[labels[axis]] += x.strides[axis];
  }
  return view;
}

// Multiplies `a` and `b`, and sums over the axes in `summed`.
Array Contract(Array a, Array b, const Extents& summed) {
  if (!Contains(kCubeFloats, a.dtype)) return Reduce(Reduction::kSum, a * b, summed);
  Extents batch;
  Extents rows;
  Extents depth;
  Extents columns;
  for (int64_t axis = 0; axis < a.rank(); ++axis) {
    const bool is_summed = std::ranges::count(summed, axis) > 0;
    if (is_summed && a.dims[axis] != b.dims[axis]) {
      a = Reduce(Reduction::kSum, a, {axis});
      b = Reduce(Reduction::kSum, b, {axis});
    }
    Extents& shared = is_summed ? depth : batch;
    (a.dims[axis] == b.dims[axis] ? shared : b.dims[axis] == 1 ? rows : columns).push_back(axis);
  }
  const auto joined = [](std::initializer_list<Extents> groups) {
    Extents all;
    for (const Extents& group : groups) all.insert(all.end(), group.begin(), group.end());
    return all;
  };
  const auto dims_of = [](const Array& x, Extents axes) {
    for (int64_t& axis : axes) axis = x.dims[axis];
    return axes;
  };
  const int64_t batches = CountOf(dims_of(a, batch));
  const int64_t k = CountOf(dims_of(a, depth));
  const Extents order = joined({batch, rows, depth, columns});
  const Array product = MatMul(Reshape(Permute(a, order), {batches, CountOf(dims_of(a, rows)), k}),
                               Reshape(Permute(b, order), {batches, k, CountOf(dims_of(b, columns))}));
  Extents back(order.size());
  for (int64_t i = 0; i < std::ssize(order); ++i) back[order[i]] = i;
  const Extents dims = joined({dims_of(a, batch), dims_of(a, rows), Extents(depth.size(), 1), dims_of(b, columns)});
  return Permute(Reshape(product, dims), back);
}

// aclnnEinsum knows only two equations.
Result<Array> Einsum(const Op& op) {
  const std::vector<Array> inputs = op.inputs();
  std::vector<size_t> ranks;
  ranks.reserve(inputs.size());
  for (const Array& input : inputs) ranks.push_back(input.dims.size());
  UF_ASSIGN_OR_RETURN(const auto einsum, ops::As<ops::Einsum>(op.node()).EquationFor(ranks));
  if (!einsum.IsOneStep()) return Unsupported("it is cheaper in several steps");
  Extents summed = ops::AxesBetween(0, static_cast<int64_t>(einsum.label_count));
  for (const size_t label : einsum.result) std::erase(summed, label);
  const auto operand = [&](size_t i) { return ByLabel(inputs[i], einsum.operands[i], einsum.label_count); };
  const Array result =
      inputs.size() == 1 ? Reduce(Reduction::kSum, operand(0), summed) : Contract(operand(0), operand(1), summed);
  Extents order = summed;
  order.insert(order.end(), einsum.result.begin(), einsum.result.end());
  return Permute(result, order);
}

Result<Array> Det(const Op& op) {
  const Array x = Dense(Widened(op[0]));
  if (x.count() == 0) return Full(op.builder(), x.dtype, op.dims(), 1);
  Array y = op.builder().Temporary(x.dtype, op.dims());
  op.builder().Call({"MatrixDeterminant", {x}, {y}});
  return y;
}

constexpr Operator kOperators[] = {{"MatMul", MatMulOp}, {"Gemm", Parsed<Gemm>}, {"Einsum", Einsum}, {"Det", Det}};

}  // namespace

std::span<const Operator> MatrixOperators() { return kOperators; }

}  // namespace upflow::ascend
