#include "graph/ops/linear/matmul.h"

#include <cmath>

#include "backends/reference/arithmetic.h"
#include "backends/reference/families.h"
#include "backends/reference/numerics.h"
#include "backends/reference/stop.h"

namespace upflow::reference {
namespace {

using reference::AddScaled;

void AddScaled(int64_t factor, const int64_t* values, int64_t* sums, int64_t count) {
  CountWork(count);
  for (int64_t i = 0; i < count; ++i) sums[i] = kAdd.on_ints(sums[i], kMultiply.on_ints(factor, values[i]));
}

template <class T>
Scratch<T> Multiply(const ops::MatMulGeometry& geometry, const Scratch<T>& a, const Scratch<T>& b) {
  const auto& [batch, a_strides, b_strides, m, k, n] = geometry;
  const Ints a_starts = StridedOffsets(batch, a_strides);
  const Ints b_starts = StridedOffsets(batch, b_strides);
  Scratch<T> product(a_starts.size() * m * n);
  for (size_t matrix = 0; matrix < a_starts.size(); ++matrix) {
    for (int64_t row = 0; row < m; ++row) {
      T* sums = product.data() + (matrix * m + row) * n;
      for (int64_t i = 0; i < k; ++i)
        AddScaled(a[a_starts[matrix] + row * k + i], b.data() + b_starts[matrix] + i * n, sums, n);
    }
  }
  return product;
}

Status MatMul(Call& call) {
  const Tensor& a = call.input(0);
  const Tensor& b = call.input(1);
  const auto geometry = ops::MatMulGeometry::Of(a.dims(), b.dims());
  if (IsFloat(a.dtype())) {
    call.StoreOutput(0, Multiply(geometry, ToDoubles(a), ToDoubles(b)));
  } else {
    call.StoreOutput(0, Multiply(geometry, ToInts(a), ToInts(b)));
  }
  return Ok();
}

Result<Tensor> TransposedIf(bool transpose, const Tensor& matrix) {
  if (!transpose) return matrix;
  UF_ASSIGN_OR_RETURN(Tensor transposed, Tensor::Allocate(matrix.dtype(), {matrix.dims()[1], matrix.dims()[0]}));
  GatherElements(matrix, PermutedOffsets(matrix.dims(), Ints{1, 0}), transposed);
  return transposed;
}

template <class T>
Status StoreGemm(const Call& call, const ops::Gemm& op, const Tensor& a, const Tensor& b,
                 Scratch<T> (*load)(const Tensor&, ExtentsView)) {
  const Scratch<T> product =
      Multiply(ops::MatMulGeometry::Of(a.dims(), b.dims()), load(a, a.dims()), load(b, b.dims()));
  Scratch<T> result(product.size());
  AddScaled(static_cast<T>(op.alpha), product.data(), result.data(), std::ssize(result));
  if (call.has_input(2) && op.beta != 0) {
    const Scratch<T> c = load(call.input(2), call.output(0).dims());
    AddScaled(static_cast<T>(op.beta), c.data(), result.data(), std::ssize(result));
  }
  call.StoreOutput(0, result);
  return Ok();
}

Status Gemm(const ops::Gemm& op, Call& call) {
  UF_ASSIGN_OR_RETURN(const Tensor a, TransposedIf(op.transpose_a, call.input(0)));
  UF_ASSIGN_OR_RETURN(const Tensor b, TransposedIf(op.transpose_b, call.input(1)));
  const auto is_whole = [](float factor) { return std::trunc(factor) == factor && std::abs(factor) < 0x1p62F; };
  if (IsInteger(a.dtype()) && is_whole(op.alpha) && is_whole(op.beta))
    return StoreGemm<int64_t>(call, op, a, b, ToInts);
  return StoreGemm<double>(call, op, a, b, ToDoubles);
}

constexpr KernelDef kKernels[] = {{"Gemm", Parsed<Gemm>}, {"MatMul", MatMul}};

}  // namespace

Doubles MultiplyMatrices(const ops::MatMulGeometry& geometry, const Doubles& a, const Doubles& b) {
  return Multiply(geometry, a, b);
}

std::span<const KernelDef> MatMulKernels() { return kKernels; }

}  // namespace upflow::reference
