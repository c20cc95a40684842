#include "graph/ops/reduction/reduce.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numeric>
#include <utility>

#include "backends/reference/arithmetic.h"
#include "backends/reference/axis_slices.h"
#include "backends/reference/families.h"
#include "backends/reference/numerics.h"
#include "graph/ops/axes.h"
#include "graph/ops/image/window.h"

namespace upflow::reference {
namespace {

constexpr double kInfinity = std::numeric_limits<double>::infinity();

template <class T>
T Fold(const Scratch<T>& slice, T (*operation)(T, T), std::type_identity_t<T> initial) {
  return std::accumulate(slice.begin(), slice.end(), initial, operation);
}

double Sum(const Doubles& slice) { return Fold(slice, kAdd.on_floats, 0); }
double Product(const Doubles& slice) { return Fold(slice, kMultiply.on_floats, 1); }
double Largest(const Doubles& slice) { return Fold(slice, kMaximum.on_floats, -kInfinity); }
double Smallest(const Doubles& slice) { return Fold(slice, kMinimum.on_floats, kInfinity); }
double Mean(const Doubles& slice) { return Sum(slice) / static_cast<double>(slice.size()); }
double L1(const Doubles& slice) { return LpNorm(slice, 1); }
double L2(const Doubles& slice) { return LpNorm(slice, 2); }
double SumOfSquares(const Doubles& slice) { return Dot(slice.data(), slice.data(), std::ssize(slice)); }
double LogSum(const Doubles& slice) { return std::log(Sum(slice)); }

double LogSumExp(const Doubles& slice) {
  const double largest = Largest(slice);
  if (!std::isfinite(largest)) return largest;
  double sum = 0;
  for (const double x : slice) sum += std::exp(x - largest);
  return largest + std::log(sum);
}

int64_t Lowest(DType dtype) { return IsSignedInteger(dtype) ? INT64_MIN >> (64 - BitsOf(dtype)) : 0; }
int64_t Highest(DType dtype) {
  return IsSignedInteger(dtype) ? ~Lowest(dtype) : static_cast<int64_t>(UINT64_MAX >> (64 - BitsOf(dtype)));
}

int64_t Sum(DType /*dtype*/, const Ints& slice) { return Fold(slice, kAdd.on_ints, 0); }
int64_t Product(DType /*dtype*/, const Ints& slice) { return Fold(slice, kMultiply.on_ints, 1); }
int64_t Largest(DType dtype, const Ints& slice) { return Fold(slice, kMaximum.For(dtype), Lowest(dtype)); }
int64_t Smallest(DType dtype, const Ints& slice) { return Fold(slice, kMinimum.For(dtype), Highest(dtype)); }

int64_t Mean(DType dtype, const Ints& slice) {
  return slice.empty() ? 0 : kDivide.For(dtype)(Sum(dtype, slice), std::ssize(slice));
}

int64_t L1(DType dtype, const Ints& slice) {
  int64_t sum = 0;
  for (const int64_t x : slice) sum = kAdd.on_ints(sum, Magnitude(dtype, x));
  return sum;
}

int64_t SumOfSquares(DType /*dtype*/, const Ints& slice) {
  return std::inner_product(slice.begin(), slice.end(), slice.begin(), int64_t{0}, kAdd.on_ints, kMultiply.on_ints);
}

template <class T, class Reduce>
Status StoreReduced(const Call& call, const AxisSlices& slices, const Scratch<T>& data, const Reduce& reduce) {
  Scratch<T> results(slices.count());
  for (int64_t slice = 0; slice < slices.count(); ++slice) results[slice] = reduce(slices.Read(slice, data));
  call.StoreOutput(0, results);
  return Ok();
}

using OnFloats = double (*)(const Doubles&);
using OnInts = int64_t (*)(DType, const Ints&);

// Without `on_ints`, integers go through double.
Status ReduceWith(const ops::Reduce& op, const Call& call, OnFloats on_floats, OnInts on_ints) {
  const Tensor& data = call.input(0);
  UF_ASSIGN_OR_RETURN(const Extents axes, op.AxesOf(data.rank(), ops::ListOf(call.optional_input(1))));
  const AxisSlices slices(data.dims(), axes);
  if (IsFloat(data.dtype()) || on_ints == nullptr) return StoreReduced(call, slices, ToDoubles(data), on_floats);
  return StoreReduced(call, slices, ToInts(data), [&](const Ints& slice) { return on_ints(data.dtype(), slice); });
}

template <OnFloats kOnFloats, OnInts kOnInts = nullptr>
Status Reduce(const ops::Reduce& op, Call& call) {
  return ReduceWith(op, call, kOnFloats, kOnInts);
}

AxisSlices PlanesOf(const Tensor& data) { return {data.dims(), 2, data.rank()}; }

template <OnFloats kReduce>
Status GlobalPool(Call& call) {
  return StoreReduced(call, PlanesOf(call.input(0)), ToDoubles(call.input(0)), kReduce);
}

Status GlobalLpPool(const ops::GlobalLpPool& op, Call& call) {
  return StoreReduced(call, PlanesOf(call.input(0)), ToDoubles(call.input(0)),
                      [&](const Doubles& plane) { return LpNorm(plane, static_cast<double>(op.p)); });
}

// NaN wins for both ArgMax and ArgMin, as in NumPy.
Status ArgReduce(const ops::ArgReduce& op, Call& call) {
  const Tensor& data = call.input(0);
  const size_t axis = op.axis.In(data.rank());
  Ints keys = OrderKeys(data, data.dims());
  if (call.node().op == "ArgMin") {
    for (int64_t& key : keys) key = key == kNanKey && IsFloat(data.dtype()) ? key : ~key;
  }
  return StoreReduced(call, AxisSlices(data.dims(), axis, axis + 1), keys, [&](const Ints& slice) {
    if (op.select_last_index) return slice.rend() - std::max_element(slice.rbegin(), slice.rend()) - 1;
    return std::max_element(slice.begin(), slice.end()) - slice.begin();
  });
}

Status TopK(const ops::TopK& op, Call& call) {
  const Tensor& data = call.input(0);
  const size_t axis = op.axis.In(data.rank());
  const Ints keys = OrderKeys(data, data.dims());
  const AxisSlices from(data.dims(), axis, axis + 1);
  const AxisSlices to(call.output(call.has_output(0) ? 0 : 1).dims(), axis, axis + 1);
  Ints indices(to.count() * to.length());
  Ints offsets(indices.size());
  for (int64_t slice = 0; slice < from.count(); ++slice) {
    Scratch<std::pair<int64_t, int64_t>> ranked(from.length());
    for (int64_t i = 0; i < from.length(); ++i) {
      const int64_t key = keys[from.Offset(slice, i)];
      ranked[i] = {op.largest ? ~key : key, i};
    }
    std::partial_sort(ranked.begin(), ranked.begin() + to.length(), ranked.end());
    for (int64_t i = 0; i < to.length(); ++i) {
      indices[to.Offset(slice, i)] = ranked[i].second;
      offsets[to.Offset(slice, i)] = from.Offset(slice, ranked[i].second);
    }
  }
  if (call.has_output(0)) GatherElements(data, offsets, call.output(0));
  call.StoreOutput(1, indices);
  return Ok();
}

void Softmax(Doubles& slice) { SoftmaxInPlace(slice); }

void LogSoftmax(Doubles& slice) {
  // Shifting first keeps small results exact beside a huge input.
  const double largest = Largest(slice);
  for (double& x : slice) x -= largest;
  const double log_sum = LogSumExp(slice);
  for (double& x : slice) x -= log_sum;
}

// NaN wins, as in ArgMax.
void Hardmax(Doubles& slice) {
  const auto is_below = [](double a, double b) { return !std::isnan(a) && (std::isnan(b) || a < b); };
  const auto winner = std::max_element(slice.begin(), slice.end(), is_below);
  std::fill(slice.begin(), slice.end(), 0);
  *winner = 1;
}

template <void (*kRewrite)(Doubles&)>
Status AlongAxis(const ops::Softmax& op, Call& call) {
  const Tensor& data = call.input(0);
  const size_t axis = op.axis.In(data.rank());
  Doubles values = ToDoubles(data);
  AxisSlices(data.dims(), axis, axis + 1).RewriteEach(values, kRewrite);
  call.StoreOutput(0, values);
  return Ok();
}

template <class T>
Status Scan(const ops::Cumulative& op, const Call& call, Scratch<T> values, T (*operation)(T, T),
            std::type_identity_t<T> initial) {
  UF_ASSIGN_OR_RETURN(const size_t axis, ops::ResolveAxis(call.input(1).IntAt(0), call.input(0).rank()));
  AxisSlices(call.input(0).dims(), axis, axis + 1).RewriteEach(values, [&](Scratch<T>& slice) {
    T total = initial;
    for (size_t i = 0; i < slice.size(); ++i) {
      T& element = slice[op.reverse ? slice.size() - 1 - i : i];
      const T before = std::exchange(total, operation(total, element));
      element = op.exclusive ? before : total;
    }
  });
  call.StoreOutput(0, values);
  return Ok();
}

template <const Arithmetic& kOperation, int kInitial>
Status Cumulative(const ops::Cumulative& op, Call& call) {
  const Tensor& data = call.input(0);
  return IsFloat(data.dtype()) ? Scan(op, call, ToDoubles(data), kOperation.on_floats, kInitial)
                               : Scan(op, call, ToInts(data), kOperation.on_ints, kInitial);
}

constexpr KernelDef kKernels[] = {
    {"ArgMax", Parsed<ArgReduce>},
    {"ArgMin", Parsed<ArgReduce>},
    {"CumProd", Parsed<Cumulative<kMultiply, 1>>},
    {"CumSum", Parsed<Cumulative<kAdd, 0>>},
    {"GlobalAveragePool", GlobalPool<Mean>},
    {"GlobalLpPool", Parsed<GlobalLpPool>},
    {"GlobalMaxPool", GlobalPool<Largest>},
    {"Hardmax", Parsed<AlongAxis<Hardmax>>},
    {"LogSoftmax", Parsed<AlongAxis<LogSoftmax>>},
    {"ReduceL1", Parsed<Reduce<L1, L1>>},
    {"ReduceL2", Parsed<Reduce<L2>>},
    {"ReduceLogSum", Parsed<Reduce<LogSum>>},
    {"ReduceLogSumExp", Parsed<Reduce<LogSumExp>>},
    {"ReduceMax", Parsed<Reduce<Largest, Largest>>},
    {"ReduceMean", Parsed<Reduce<Mean, Mean>>},
    {"ReduceMin", Parsed<Reduce<Smallest, Smallest>>},
    {"ReduceProd", Parsed<Reduce<Product, Product>>},
    {"ReduceSum", Parsed<Reduce<Sum, Sum>>},
    {"ReduceSumSquare", Parsed<Reduce<SumOfSquares, SumOfSquares>>},
    {"Softmax", Parsed<AlongAxis<Softmax>>},
    {"TopK", Parsed<TopK>},
};

}  // namespace

std::span<const KernelDef> ReduceKernels() { return kKernels; }

}  // namespace upflow::reference
