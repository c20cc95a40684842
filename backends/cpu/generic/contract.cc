// Sums of products, for the operators and types that have no tuned kernel.

#include <algorithm>

#include "backends/cpu/generic/families.h"
#include "backends/cpu/generic/lowering.h"
#include "backends/cpu/generic/product_views.h"
#include "graph/ops/linear/einsum.h"
#include "graph/ops/linear/matmul.h"

namespace upflow::cpu {
namespace {

DType SumType(DType dtype) { return IsFloat(dtype) ? DType::kFloat64 : dtype; }

Result<ScheduleBuilder> MatMul(LoweringContext& context) {
  const Node& node = context.node();
  const DType dtype = context.input(0).dtype;
  context.Require(node.inputs[1], Layout::kRowMajor);
  ops::Gemm gemm{.alpha = 1};
  if (node.Is("Gemm")) {
    gemm = ops::As<ops::Gemm>(node);
  }
  const bool adds = context.has_input(2) && gemm.beta != 0;
  if (!IsFloat(dtype) && (gemm.alpha != 1 || (adds && gemm.beta != 1))) {
    return Unsupported("alpha and beta must be 1 for integers");
  }
  FormulaBuilder f;
  const Term b = f.Read(dtype, gemm.transpose_b ? Access::kAny : Access::kDense).As(SumType(dtype));
  const Term a = f.Read(dtype, Access::kRepeated).As(b.dtype);
  Term sum = f.Fold(Combine::kSum, a * b, /*folds_columns=*/false);
  if (gemm.alpha != 1) sum = sum * sum.Constant(gemm.alpha);
  if (adds) {
    const Term c = f.Read(dtype).As(sum.dtype);
    sum = sum + c * c.Constant(gemm.beta);
  }
  f.Write(sum.As(dtype));
  return [=, routine = context.Compile(f)](Schedule& s) {
    const ProductViews product(gemm.transpose_a ? Transposed(s.Input(0)) : s.Input(0),
                               gemm.transpose_b ? Transposed(s.Input(1)) : s.Input(1), s.Output(0));
    std::vector<View> operands = {product.right, product.left, product.result};
    if (adds) operands.insert(operands.end() - 1, ProductViews::LikeResult(s.Input(2)));
    s.Add(routine, operands, product.summed_axes());
    return Ok();
  };
}

// A view with one axis for each label. A label that occurs twice walks a diagonal.
View ByLabel(const View& view, const ops::Equation::Labels& labels, size_t label_count) {
  View labelled = View{.buffer = view.buffer}.Inserted(0, label_count);
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    if (view.dims[axis] == 1) continue;
    labelled.dims[labels[axis]] = view.dims[axis];
    labelled.strides[labels[axis]] += view.strides[axis];
  }
  return labelled;
}

Result<ScheduleBuilder> Einsum(LoweringContext& context) {
  const Node& node = context.node();
  std::vector<size_t> ranks;
  ranks.reserve(node.inputs.size());
  for (const ValueId input : node.inputs) ranks.push_back(context.graph().type(input).rank());
  UF_ASSIGN_OR_RETURN(const auto einsum, ops::As<ops::Einsum>(node).EquationFor(ranks));
  if (!einsum.IsOneStep()) return Unsupported("it is cheaper in several steps");
  Extents summed = AxisRange(0, einsum.label_count);
  for (const size_t label : einsum.result) std::erase(summed, label);
  const auto is_dense_along_a_sum = [&](size_t input) {
    const std::optional<size_t> axis = context.InnermostAxis(node.inputs[input]);
    return axis && std::count(summed.begin(), summed.end(), einsum.operands[input][*axis]) != 0;
  };

  const DType dtype = context.input(0).dtype;
  FormulaBuilder f;
  Term product = f.Read(dtype).As(SumType(dtype));
  if (context.has_input(1)) product = product * f.Read(dtype).As(product.dtype);
  f.Write(f.Fold(Combine::kSum, product, is_dense_along_a_sum(0) && is_dense_along_a_sum(ranks.size() - 1)).As(dtype));
  Routine routine = context.Compile(f);
  if (routine.loops == Routine::Loops::kFoldsColumns) routine.leader = 0;
  return [=](Schedule& s) {
    std::vector<View> operands = {ByLabel(s.Input(0), einsum.operands[0], einsum.label_count)};
    if (einsum.operands.size() > 1) operands.push_back(ByLabel(s.Input(1), einsum.operands[1], einsum.label_count));
    operands.push_back(ByLabel(s.Output(0), einsum.result, einsum.label_count));
    s.Add(routine, operands, summed);
    return Ok();
  };
}

Result<ScheduleBuilder> Lower(LoweringContext& context) {
  return context.node().Is("Einsum") ? Einsum(context) : MatMul(context);
}

}  // namespace

const Family kContract = LoweredFamily<Lower>("contract", "Einsum Gemm MatMul");

}  // namespace upflow::cpu
