#include <algorithm>
#include <cmath>

#include "backends/reference/families.h"
#include "backends/reference/numerics.h"
#include "graph/ops/einsum.h"

namespace upflow::reference {
namespace {

// The step through a tensor for each label. A label that it has twice walks a diagonal.
Extents StridesByLabel(const ops::Einsum::Labels& labels, ExtentsView dims, size_t label_count) {
  const Extents row_major = RowMajorStrides(dims);
  Extents strides(label_count);
  for (size_t axis = 0; axis < dims.size(); ++axis) strides[labels[axis]] += dims[axis] == 1 ? 0 : row_major[axis];
  return strides;
}

// Adds one product to the result for each combination of the labels' values.
template <class Number>
std::vector<Number> SumOfProducts(const Call& call, const ops::Einsum& op,
                                  const std::vector<std::vector<Number>>& operands) {
  Extents extents(op.label_count, 1);
  std::vector<Extents> strides;
  for (size_t input = 0; input < operands.size(); ++input) {
    const Extents& dims = call.input(input).dims();
    strides.push_back(StridesByLabel(op.operands[input], dims, op.label_count));
    for (size_t axis = 0; axis < dims.size(); ++axis) {
      if (dims[axis] != 1) extents[op.operands[input][axis]] = dims[axis];
    }
  }
  const Extents result_strides = StridesByLabel(op.result, call.output(0).dims(), op.label_count);
  std::vector<Number> sums(call.output(0).count());
  if (std::ranges::count(extents, 0) != 0) return sums;
  Extents position(op.label_count);
  const auto offset = [&](const Extents& steps) {
    int64_t sum = 0;
    for (size_t label = 0; label < steps.size(); ++label) sum += position[label] * steps[label];
    return sum;
  };
  do {
    Number product = 1;
    for (size_t input = 0; input < operands.size(); ++input) product *= operands[input][offset(strides[input])];
    sums[offset(result_strides)] += product;
  } while (Advance(position, extents));
  return sums;
}

Status Einsum(Call& call) {
  std::vector<size_t> ranks;
  std::vector<Doubles> reals;
  std::vector<std::vector<uint64_t>> integers;  // Unsigned, so that they wrap.
  for (size_t index = 0; index < call.input_count(); ++index) {
    const Tensor& input = call.input(index);
    ranks.push_back(input.rank());
    if (IsFloat(input.dtype())) {
      reals.push_back(ToDoubles(input));
    } else {
      const Ints values = input.ToInts();
      integers.emplace_back(values.begin(), values.end());
    }
  }
  UF_ASSIGN_OR_RETURN(const ops::Einsum op, ops::Einsum::Parse(call.attributes(), ranks));
  if (integers.empty()) {
    call.StoreOutput(0, SumOfProducts(call, op, reals));
  } else {
    const std::vector<uint64_t> sums = SumOfProducts(call, op, integers);
    call.StoreOutput(0, Ints(sums.begin(), sums.end()));
  }
  return Ok();
}

// Gaussian elimination with partial pivoting, in place.
double Determinant(double* matrix, int64_t size) {
  const auto row = [&](int64_t index) { return matrix + index * size; };
  double product = 1;
  for (int64_t column = 0; column < size; ++column) {
    int64_t pivot = column;
    for (int64_t other = column + 1; other < size; ++other) {
      if (!(std::abs(row(other)[column]) <= std::abs(row(pivot)[column]))) pivot = other;
    }
    if (row(pivot)[column] == 0) return 0;
    if (pivot != column) std::swap_ranges(row(pivot), row(pivot + 1), row(column));
    product *= pivot == column ? row(column)[column] : -row(column)[column];
    for (int64_t other = column + 1; other < size; ++other)
      AddScaled(-row(other)[column] / row(column)[column], row(column), row(other), size);
  }
  return product;
}

Status Det(Call& call) {
  Doubles matrices = ToDoubles(call.input(0));
  const int64_t size = call.input(0).dims().back();
  Doubles result(call.output(0).count());
  for (size_t index = 0; index < result.size(); ++index)
    result[index] = Determinant(matrices.data() + index * size * size, size);
  call.StoreOutput(0, result);
  return Ok();
}

constexpr KernelDef kKernels[] = {{"Einsum", Einsum}, {"Det", Det}};

}  // namespace

std::span<const KernelDef> LinearAlgebraKernels() { return kKernels; }

}  // namespace upflow::reference
