#include "backends/ascend/emulator/math/reduce.h"

#include <algorithm>
#include <cmath>

#include "backends/ascend/emulator/math/movement.h"

namespace upflow::emulator {
namespace {

constexpr int kLineTraits = Value::kArithmetic | Value::kNeedsWorkspace;

// `x` with the reduced axes merged into a last one, and the shape of the result.
struct Reduction {
  Value lines;
  Dims dims;
};

Result<Reduction> PlanReduction(const Value& x, const Dims& axes, bool keep_dims) {
  std::vector<bool> reduced(std::max<int64_t>(x.rank(), 1), axes.empty());
  for (const int64_t given : axes) {
    UF_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(given, x));
    UF_EMU_REQUIRE(!reduced[axis], "the axes {} repeat one", Show(axes));
    reduced[axis] = true;
  }
  Dims kept, dropped, dims;
  int64_t length = 1;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    (reduced[axis] ? dropped : kept).push_back(axis);
    if (reduced[axis]) length *= x.dim(axis);
    if (!reduced[axis] || keep_dims) dims.push_back(reduced[axis] ? 1 : x.dim(axis));
  }
  const Value lines = Reshape(Permute(x, Join(kept, dropped)), {CountOf(dims), length});
  UF_RETURN_IF_ERROR(lines.status());
  return Reduction{lines, dims};
}

}  // namespace

Value MapLines(const Value& x, int64_t axis, aclDataType type, int64_t length,
               std::function<void(const Cells& line, Cell* out)> kernel) {
  const Value lines = MoveAxis(x, axis, -1);
  Dims dims = lines.dims();
  if (!dims.empty()) dims.back() = length;
  const Value mapped = Compute(
      type, dims, {lines}, kLineTraits,
      [total = CountOf(dims), extent = lines.dim(-1), length, kernel = std::move(kernel)](Operands in, Cell* out) {
        Cells line(extent);
        for (int64_t row = 0; row < total / length; ++row) {
          in[0].Read(row * extent, extent, line.data());
          kernel(line, out + row * length);
        }
        return Ok();
      });
  return MoveAxis(mapped, -1, axis);
}

Value Reduce(Binary operation, const Value& x, const Dims& axes, bool keep_dims) {
  UF_ASSIGN_OR_RETURN(const Reduction plan, PlanReduction(x, axes, keep_dims));
  UF_EMU_REQUIRE(plan.lines.dim(1) > 0 || operation == Binary::kAdd || operation == Binary::kMultiply,
                 "an empty axis of {} has no extreme", x);
  const aclDataType type = x.type();
  Cell identity{.whole = operation == Binary::kMultiply ? 1 : 0};
  Convert(ACL_INT64, type, &identity, 1);
  const auto fold = [=](const Cells& line, Cell* out) {
    *out = line.empty() ? identity : line[0];
    if (!line.empty()) ApplyInPlace(operation, type, out, 0, line.data() + 1, std::ssize(line) - 1);
  };
  return Reshape(MapLines(plan.lines, 1, type, 1, fold), plan.dims);
}

Value Sum(const Value& x, const Dims& axes, bool keep_dims) { return Reduce(Binary::kAdd, x, axes, keep_dims); }

Value Mean(const Value& x, const Dims& axes, bool keep_dims) {
  const Value sum = Sum(x, axes, keep_dims);
  const int64_t count = x.count() / std::max<int64_t>(sum.count(), 1);
  if (IsFloat(x.type())) return Map(sum, [count](double total) { return total / count; });
  return Apply(Binary::kTruncatedDivide, sum, Value::Constant(x.type(), {}, {Cell{.whole = count}}));
}

Value Norm(const Value& x, double order, const Dims& axes, bool keep_dims) {
  if (std::isinf(order)) return Reduce(order > 0 ? Binary::kMax : Binary::kMin, Abs(x), axes, keep_dims);
  if (order == 0) return Sum(Cast(Cast(x, ACL_BOOL), x.type()), axes, keep_dims);
  return Power(Sum(Power(Abs(x), order), axes, keep_dims), 1 / order);
}

Value LogSumExp(const Value& x, const Dims& axes, bool keep_dims) {
  if (x.count() == 0) return Log(Sum(x, axes, keep_dims));
  const Value peak = Map(Reduce(Binary::kMax, x, axes, true), [](double v) { return std::isinf(v) ? 0 : v; });
  const Value logarithm = Log(Sum(Exp(x - peak), axes, keep_dims));
  return logarithm + Reshape(peak, logarithm.dims());
}

Dims AxesFrom(int64_t first, const Value& x) {
  Dims axes;
  for (int64_t axis = first; axis < x.rank(); ++axis) axes.push_back(axis);
  return axes;
}

Value CumSum(const Value& x, int64_t axis, bool exclusive, bool reverse) {
  if (reverse) return Flip(CumSum(Flip(x, axis), axis, exclusive, false), axis);
  return MapLines(x, axis, x.type(), x.dim(axis), [type = x.type(), exclusive](const Cells& line, Cell* out) {
    Cell total{.whole = 0};
    for (const Cell& cell : line) {
      const Cell before = total;
      ApplyInPlace(Binary::kAdd, type, &total, 0, &cell, 1);
      *out++ = exclusive ? before : total;
    }
  });
}

Value SortedPositions(const Value& x, int64_t axis, bool descending, int64_t count) {
  UF_EMU_REQUIRE(count >= 0 && count <= x.dim(axis), "axis {} of {} cannot give {} elements", axis, x, count);
  return MapLines(x, axis, ACL_INT64, count, [type = x.type(), descending, count](const Cells& line, Cell* out) {
    Dims order(line.size());
    for (size_t i = 0; i < order.size(); ++i) order[i] = i;
    std::partial_sort(order.begin(), order.begin() + count, order.end(), [&](int64_t a, int64_t b) {
      if (IsLess(type, line[a], line[b])) return !descending;
      return IsLess(type, line[b], line[a]) ? descending : a < b;
    });
    for (int64_t i = 0; i < count; ++i) out[i].whole = order[i];
  });
}

Value ArgExtreme(const Value& x, int64_t axis, bool largest, bool keep_dims) {
  UF_ASSIGN_OR_RETURN(const Reduction plan, PlanReduction(x, {axis}, keep_dims));
  return Reshape(SortedPositions(plan.lines, 1, largest, 1), plan.dims);
}

Value Softmax(const Value& x, const Dims& axes) {
  if (x.count() == 0) return x;
  const Value weights = Exp(x - Reduce(Binary::kMax, x, axes, true));
  return weights / Sum(weights, axes, true);
}

// Shifting first keeps small results exact beside a huge input.
Value LogSoftmax(const Value& x, const Dims& axes) {
  if (x.count() == 0) return x;
  const Value shifted = x - Reduce(Binary::kMax, x, axes, true);
  return shifted - LogSumExp(shifted, axes, true);
}

Normalized Normalize(const Value& x, int64_t first_axis, double epsilon, bool centre) {
  const Dims axes = AxesFrom(first_axis, x);
  const Value mean = Mean(x, axes, true);
  const Value centred = centre ? x - mean : x;
  const Value variance = Mean(centred * centred, axes, true);
  const Value inverse = Map(variance, [epsilon](double v) { return 1 / std::sqrt(v + epsilon); });
  return {centred * inverse, mean, variance, inverse};
}

Value Affine(const Value& x, const Value& scale, const Value& shift) {
  const Value scaled = scale ? x * Relabel(scale, x.type()) : x;
  return shift ? scaled + Relabel(shift, x.type()) : scaled;
}

Value BatchNorm(const Value& x, const Value& scale, const Value& shift, const Value& mean, const Value& variance,
                double epsilon) {
  const auto per_channel = [&](const Value& parameter) -> Value {
    if (!parameter) return parameter;
    UF_EMU_REQUIRE(parameter.dims() == Dims{x.dim(1)}, "a parameter is {}, but {} has {} channels", parameter, x,
                   x.dim(1));
    return Relabel(OnAxis(parameter, 1, x.rank()), x.type());
  };
  const Value deviation = Map(per_channel(variance), [epsilon](double v) { return std::sqrt(v + epsilon); });
  return Affine((x - per_channel(mean)) / deviation, per_channel(scale), per_channel(shift));
}

Value Relabel(const Value& x, aclDataType type) {
  UF_RETURN_IF_ERROR(RequireType("an operand", x, kFloats));
  return x.type() == type ? x : Value(type, x.dims(), {x}, [](Operands in) { return in[0]; }, Value::kArithmetic);
}

}  // namespace upflow::emulator
