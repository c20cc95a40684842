#include <algorithm>
#include <cmath>

#include "backends/reference/families.h"
#include "backends/reference/numerics.h"
#include "graph/ops/linear/einsum.h"

namespace upflow::reference {
namespace {

// The step through a tensor for each label. A label that it has twice walks a diagonal.
Extents StridesByLabel(const ops::Equation::Labels& labels, ExtentsView dims, size_t label_count) {
  const Extents row_major = RowMajorStrides(dims);
  Extents strides(label_count);
  for (size_t axis = 0; axis < dims.size(); ++axis) strides[labels[axis]] += dims[axis] == 1 ? 0 : row_major[axis];
  return strides;
}

template <class Number>
struct Operand {
  Extents dims;
  Scratch<Number> values;
};

// An extent of 1 broadcasts.
Extents ExtentsByLabel(const ops::Equation& op, std::span<const ExtentsView> operands) {
  Extents extents(op.label_count, 1);
  for (size_t input = 0; input < operands.size(); ++input) {
    for (size_t axis = 0; axis < operands[input].size(); ++axis) {
      if (operands[input][axis] != 1) extents[op.operands[input][axis]] = operands[input][axis];
    }
  }
  return extents;
}

// Adds one product to the result for each combination of the labels' values.
template <class Number>
Result<Operand<Number>> SumOfProducts(const ops::Equation& op, const std::vector<Operand<Number>>& operands) {
  std::vector<ExtentsView> dims;
  std::vector<Extents> strides;
  for (size_t input = 0; input < operands.size(); ++input) {
    dims.emplace_back(operands[input].dims);
    strides.push_back(StridesByLabel(op.operands[input], dims.back(), op.label_count));
  }
  const Extents extents = ExtentsByLabel(op, dims);
  Operand<Number> sums;
  for (const size_t label : op.result) sums.dims.push_back(extents[label]);
  UF_RETURN_IF_ERROR(ByteSize(DType::kFloat64, sums.dims).status());
  sums.values.resize(CountOf(sums.dims));
  if (std::ranges::count(extents, 0) != 0) return sums;
  const Extents result_strides = StridesByLabel(op.result, sums.dims, op.label_count);
  Extents position(op.label_count);
  do {
    Number product = 1;
    for (size_t input = 0; input < operands.size(); ++input)
      product *= operands[input].values[OffsetOf(position, strides[input])];
    sums.values[OffsetOf(position, result_strides)] += product;
  } while (Advance(position, extents));
  return sums;
}

template <class Number, class Load>
Result<Scratch<Number>> Contract(const Call& call, const Load& load) {
  std::vector<size_t> ranks;
  std::vector<ExtentsView> dims;
  std::vector<Operand<Number>> values;
  for (size_t index = 0; index < call.input_count(); ++index) {
    const Tensor& input = call.input(index);
    const auto elements = load(input);
    ranks.push_back(input.rank());
    dims.emplace_back(input.dims());
    values.push_back({input.dims(), Scratch<Number>(elements.begin(), elements.end())});
  }
  UF_ASSIGN_OR_RETURN(const ops::Equation op, ops::As<ops::Einsum>(call.node()).EquationFor(ranks));
  for (const ops::Contraction& step : ops::PlanContraction(op, ExtentsByLabel(op, dims))) {
    std::vector<Operand<Number>> operands;
    operands.reserve(step.inputs.size());
    for (const size_t input : step.inputs) operands.push_back(std::move(values[input]));
    UF_ASSIGN_OR_RETURN(values.emplace_back(), SumOfProducts(step.equation, operands));
  }
  return std::move(values.back().values);
}

Status Einsum(Call& call) {
  if (IsFloat(call.input(0).dtype())) {
    UF_ASSIGN_OR_RETURN(const Doubles sums, Contract<double>(call, [](const Tensor& x) { return ToDoubles(x); }));
    call.StoreOutput(0, sums);
  } else {
    // Unsigned, so that they wrap.
    UF_ASSIGN_OR_RETURN(const auto sums, Contract<uint64_t>(call, [](const Tensor& x) { return ToInts(x); }));
    call.StoreOutput(0, Ints(sums.begin(), sums.end()));
  }
  return Ok();
}

// Gaussian elimination with partial pivoting, in place, of `size` rows that may be wider than that. Gives the
// determinant, and stops once that is 0.
double Eliminate(double* matrix, int64_t size, int64_t width) {
  const auto row = [&](int64_t index) { return matrix + index * width; };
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
      AddScaled(-row(other)[column] / row(column)[column], row(column), row(other), width);
  }
  return product;
}

Status Det(Call& call) {
  Doubles matrices = ToDoubles(call.input(0));
  const int64_t size = call.input(0).dims().back();
  Doubles result(call.output(0).count());
  for (size_t index = 0; index < result.size(); ++index)
    result[index] = Eliminate(matrices.data() + index * size * size, size, size);
  call.StoreOutput(0, result);
  return Ok();
}

// Eliminates each matrix beside the identity, and substitutes back. A singular one gives infinities or NaN.
Status Inverse(Call& call) {
  Doubles matrices = ToDoubles(call.input(0));
  const int64_t size = call.input(0).dims().back();
  for (int64_t start = 0; start < std::ssize(matrices); start += size * size) {
    const auto row = [&](int64_t index) { return matrices.data() + start + index * size; };
    Doubles both(2 * size * size);
    const auto wide_row = [&](int64_t index) { return both.data() + 2 * index * size; };
    for (int64_t index = 0; index < size; ++index) std::copy_n(row(index), size, wide_row(index))[index] = 1;
    Eliminate(both.data(), size, 2 * size);
    for (int64_t index = size; index-- > 0;) {
      double* wide = wide_row(index);
      for (int64_t later = index + 1; later < size; ++later) AddScaled(-wide[later], row(later), wide + size, size);
      std::transform(wide + size, wide + 2 * size, row(index), [&](double x) { return x / wide[index]; });
    }
  }
  call.StoreOutput(0, matrices);
  return Ok();
}

constexpr KernelDef kKernels[] = {{"Einsum", Einsum}, {"Det", Det}, {"Inverse", Inverse, "com.microsoft"}};

}  // namespace

std::span<const KernelDef> LinearAlgebraKernels() { return kKernels; }

}  // namespace upflow::reference
