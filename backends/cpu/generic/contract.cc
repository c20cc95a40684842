// Sums of products, for the operators and types that have no tuned kernel.

#include <algorithm>

#include "backends/cpu/generic/families.h"
#include "backends/cpu/generic/quantize.h"
#include "backends/cpu/generic/site.h"
#include "graph/ops/einsum.h"
#include "graph/ops/matmul.h"

namespace upflow::cpu {
namespace {

using enum DType;

DType SumType(DType dtype) { return IsFloat(dtype) ? kFloat64 : dtype; }

// A matrix product, with every operand seen along the axes [batch..., m, n, k].
struct Product {
  Product(const View& a, const View& b, const View& c)
      : left(Left(a.rank() == 1 ? a.Inserted(0) : a)), right(Right(b.rank() == 1 ? b.Inserted(1) : b)), result(c) {
    if (b.rank() == 1) result = result.Inserted(result.rank());
    if (a.rank() == 1) result = result.Inserted(result.rank() - 1);
    result = OfResult(result);
  }

  static View Left(const View& matrices) { return matrices.Inserted(matrices.rank() - 1); }
  static View Right(const View& matrices) { return Swapped(matrices).Inserted(matrices.rank() - 2); }
  static View OfResult(const View& view) { return view.Inserted(view.rank()); }
  static View Swapped(View view) {
    std::swap(view.dims.end()[-1], view.dims.end()[-2]);
    std::swap(view.strides.end()[-1], view.strides.end()[-2]);
    return view;
  }
  // A scale or zero point is one number, a list for the rows or columns, or has the operand's rank.
  static View OfRows(const View& parameter) {
    return parameter.Inserted(parameter.rank(), parameter.rank() == 1 ? 2 : 1);
  }

  Extents summed_axes() const { return AxisRange(result.rank() - 1, result.rank()); }

  View left;
  View right;
  View result;
};

Result<Script> MatMul(Site& site) {
  const Node& node = site.node();
  const DType dtype = site.input(0).dtype;
  ops::Gemm gemm{.alpha = 1};
  if (node.Is("Gemm")) {
    UF_ASSIGN_OR_RETURN(gemm, ops::Gemm::Parse(node.attributes));
  }
  const bool adds = site.has_input(2) && gemm.beta != 0;
  if (!IsFloat(dtype) && (gemm.alpha != 1 || (adds && gemm.beta != 1)))
    return Unsupported("alpha and beta must be 1 for integers");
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
  return [=, routine = site.Compile(f)](Schedule& s) {
    const Product product(gemm.transpose_a ? Product::Swapped(s.Input(0)) : s.Input(0),
                          gemm.transpose_b ? Product::Swapped(s.Input(1)) : s.Input(1), s.Output(0));
    std::vector<View> operands = {product.right, product.left, product.result};
    if (adds) operands.insert(operands.end() - 1, Product::OfResult(s.Input(2)));
    s.Add(routine, operands, product.summed_axes());
    return Ok();
  };
}

// MatMulInteger, and QLinearMatMul, which goes on to scale the sums.
Result<Script> QuantizedMatMul(Site& site) {
  const bool requantizes = site.node().Is("QLinearMatMul");
  const size_t b = requantizes ? 3 : 1;
  const size_t b_zero = requantizes ? 5 : 3;
  const DType a_type = site.input(0).dtype;
  const DType b_type = site.input(b).dtype;
  if (!IsInteger(a_type) || !IsInteger(b_type)) return Unsupported("the operands must be integers");
  const bool one_b_zero = !site.has_input(b_zero) || ProductOf(*site.input(b_zero).shape) == 1;

  FormulaBuilder f;
  const auto centered = [&](DType dtype, Access access, Access zero_access) {
    const Term x = f.Read(dtype, access).As(kInt32);
    return x - f.Read(dtype, zero_access).As(kInt32);
  };
  const Term right = centered(b_type, Access::kDense, one_b_zero ? Access::kRepeated : Access::kAny);
  const Term left = centered(a_type, Access::kRepeated, Access::kRepeated);
  Term result = f.Fold(Combine::kSum, left * right, /*folds_columns=*/false);
  if (requantizes) {
    const DType precision = site.input(6).dtype;
    const DType to = site.output(0).dtype;
    const Term a_scale = f.Read(precision, Access::kRepeated).Widened();
    const Term scales = (a_scale * f.Read(precision).Widened()).As(precision).Widened();
    const Term factor = (scales / f.Read(precision, Access::kRepeated).Widened()).As(precision).As(kFloat64);
    const Term quotient = (result.As(kFloat64) * factor).As(kFloat32);
    result = Quantized(quotient, f.Read(to, Access::kRepeated).As(kFloat32), to);
  }
  f.Write(result);
  return [=, routine = site.Compile(f)](Schedule& s) {
    const auto or_zero = [&](size_t input) {
      return s.node().input(input) != kNoValue ? s.Input(input) : s.Table(Tensor::FromInts(kUint8, {}, {{0}}));
    };
    const Product product(s.Input(0), s.Input(b), s.Output(0));
    std::vector<View> operands = {product.right, Product::OfResult(or_zero(b_zero)), product.left,
                                  Product::OfRows(or_zero(2))};
    if (requantizes) {
      operands.insert(operands.end(), {Product::OfRows(s.Input(1)), Product::OfResult(s.Input(4)),
                                       s.Input(6).Reshaped({}), s.Input(7).Reshaped({})});
    }
    operands.push_back(product.result);
    s.Add(routine, operands, product.summed_axes());
    return Ok();
  };
}

// A view with one axis for each label. A label that occurs twice walks a diagonal.
View ByLabel(const View& view, const ops::Einsum::Labels& labels, size_t label_count) {
  View labelled = View{.buffer = view.buffer}.Inserted(0, label_count);
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    if (view.dims[axis] == 1) continue;
    labelled.dims[labels[axis]] = view.dims[axis];
    labelled.strides[labels[axis]] += view.strides[axis];
  }
  return labelled;
}

Result<Script> Einsum(Site& site) {
  const Node& node = site.node();
  // With more, the order of the pairwise products decides the complexity.
  if (node.inputs.size() > 2) return Unsupported("code is generated for at most two operands");
  std::vector<size_t> ranks;
  for (const ValueId input : node.inputs) ranks.push_back(site.graph().type(input).rank());
  UF_ASSIGN_OR_RETURN(const auto einsum, ops::Einsum::Parse(node.attributes, ranks));
  Extents summed = AxisRange(0, einsum.label_count);
  for (const size_t label : einsum.result) std::erase(summed, label);
  const auto is_dense_along_a_sum = [&](size_t input) {
    const std::optional<size_t> axis = site.InnermostAxis(node.inputs[input]);
    return axis && std::count(summed.begin(), summed.end(), einsum.operands[input][*axis]) != 0;
  };

  const DType dtype = site.input(0).dtype;
  FormulaBuilder f;
  Term product = f.Read(dtype).As(SumType(dtype));
  if (site.has_input(1)) product = product * f.Read(dtype).As(product.dtype);
  f.Write(f.Fold(Combine::kSum, product, is_dense_along_a_sum(0) && is_dense_along_a_sum(ranks.size() - 1)).As(dtype));
  Routine routine = site.Compile(f);
  if (routine.loops == Routine::Loops::kFoldsColumns) routine.leader = 0;
  return [=](Schedule& s) {
    std::vector<View> operands;
    for (size_t i = 0; i < einsum.operands.size(); ++i)
      operands.push_back(ByLabel(s.Input(i), einsum.operands[i], einsum.label_count));
    operands.push_back(ByLabel(s.Output(0), einsum.result, einsum.label_count));
    s.Add(routine, operands, summed);
    return Ok();
  };
}

Result<Script> Lower(Site& site) {
  const Node& node = site.node();
  if (node.Is("Einsum")) return Einsum(site);
  for (const ValueId input : node.inputs) {
    if (input != kNoValue) site.Require(input, Layout::kRowMajor);
  }
  return node.Is("MatMul") || node.Is("Gemm") ? MatMul(site) : QuantizedMatMul(site);
}

}  // namespace

const Family kContract = LoweredFamily<Lower>("contract", "Einsum Gemm MatMul MatMulInteger QLinearMatMul");

}  // namespace upflow::cpu
