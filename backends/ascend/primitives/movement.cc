#include "backends/ascend/primitives/movement.h"

#include <algorithm>
#include <numeric>

#include "backends/ascend/cann/aclnn_math.h"
#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/primitives/arithmetic.h"
#include "backends/ascend/primitives/types.h"
#include "backends/ascend/program/builder.h"
#include "graph/base/checked_allocator.h"

namespace upflow::ascend {
namespace {

Tensor IntList(const Extents& values) { return Tensor::FromInts(DType::kInt64, {std::ssize(values)}, values); }

// The same bytes as a type that every call which only moves elements takes.
Array Movable(const Array& x) {
  if (x.dtype == DType::kBool) return Bitcast(x, DType::kInt8);
  return x.dtype == DType::kFloat64 ? Bitcast(x, DType::kInt64) : AsSigned(x);
}

// A compiled operator that takes `x` and some constants.
Array CompiledMove(const char* type, const Array& x, const std::vector<Extents>& constants, const Extents& dims) {
  const Array source = Movable(Dense(x));
  const Array y = x.builder->Temporary(source.dtype, dims);
  CompiledCall call{type, {source}, {y}};
  for (const Extents& constant : constants) call.inputs.emplace_back(IntList(constant));
  x.builder->Call(std::move(call));
  return Bitcast(y, x.dtype);
}

// The same elements in the same order, with as few axes as the strides allow.
Array Coalesced(const Array& x) {
  Array merged = x;
  merged.dims = {1};
  merged.strides = {1};
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    if (x.dims[axis] == 1) continue;
    if (merged.dims.back() == 1 || merged.strides.back() == x.strides[axis] * x.dims[axis]) {
      merged.dims.back() *= x.dims[axis];
      merged.strides.back() = x.strides[axis];
    } else {
      merged.dims.push_back(x.dims[axis]);
      merged.strides.push_back(x.strides[axis]);
    }
  }
  return merged;
}

// Nothing if `dims` joins axes that do not lie in a row.
std::optional<Extents> StridesFor(const Array& x, const Extents& dims) {
  if (x.is_contiguous()) return RowMajorStrides(dims);
  Array runs = Coalesced(x);
  Extents strides(dims.size());
  for (size_t axis = dims.size(); axis-- > 0;) {
    if (runs.dims.back() % dims[axis] != 0) return std::nullopt;
    strides[axis] = runs.strides.back();
    runs.dims.back() /= dims[axis];
    runs.strides.back() *= dims[axis];
    if (runs.dims.back() == 1 && runs.rank() > 1) {
      runs.dims.pop_back();
      runs.strides.pop_back();
    }
  }
  return strides;
}

void Copy(const Array& x, const Array& dense_destination) {
  const Array source = Coalesced(x);
  const Array destination = Reshape(dense_destination, source.dims);
  if (x.builder->compiles() && source.is_dense()) {
    x.builder->Call({"Identity", {source}, {destination}});
  } else {
    x.builder->Call(UF_ACLNN(InplaceCopy), {Out{destination}, source});
  }
}

Array CompiledSlice(const Array& x, const std::vector<ops::SliceRange>& ranges, const Extents& dims) {
  Extents starts;
  Extents ends;
  Extents steps;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const auto [start, step, count] = ranges[axis];
    const int64_t end = start + (count - 1) * step + (step > 0 ? 1 : -1);
    starts.push_back(start);
    ends.push_back(end >= 0 ? end : -x.dims[axis] - 1);  // -1 would be the last element.
    steps.push_back(step);
  }
  if (std::ranges::count(steps, 1) == x.rank()) return CompiledMove("Slice", x, {starts, dims}, dims);
  return CompiledMove("StridedSlice", x, {starts, ends, steps}, dims);
}

}  // namespace

void Store(const Array& x, const Array& destination) {
  if (!x.builder->Redirect(x, destination)) Copy(x, destination);
}

Array Dense(const Array& x) {
  if (x.is_dense()) return x;
  Array y = x.builder->Temporary(x.dtype, x.dims);
  Copy(x, y);
  return y;
}

Array Contiguous(const Array& x) { return x.is_contiguous() ? x : Dense(x); }

Array Reshape(const Array& x, Extents dims) {
  const std::optional<Extents> strides = StridesFor(x, dims);
  Array y = strides ? x : Dense(x);
  y.strides = strides ? *strides : RowMajorStrides(dims);
  y.dims = std::move(dims);
  return y;
}

Array Flatten(const Array& x) { return Reshape(x, {x.count()}); }

Array WithRank(const Array& x, int64_t rank) {
  Extents dims = x.dims;
  dims.insert(dims.begin(), std::max<int64_t>(rank - x.rank(), 0), 1);
  return Reshape(x, std::move(dims));
}

Array AlongAxis(const Array& vector, int64_t axis, int64_t rank) {
  Extents dims(rank, 1);
  dims[axis] = vector.count();
  return Reshape(vector, std::move(dims));
}

Array Permute(const Array& x, const Extents& order) {
  Array y = x;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    y.dims[axis] = x.dims[order[axis]];
    y.strides[axis] = x.strides[order[axis]];
  }
  return x.builder->compiles() && !y.is_dense() ? CompiledMove("Transpose", x, {order}, y.dims) : y;
}

Array SwapAxes(const Array& x, int64_t a, int64_t b) {
  Extents order(x.rank());
  std::iota(order.begin(), order.end(), 0);
  std::swap(order[a], order[b]);
  return Permute(x, order);
}

Array Expand(const Array& x, const Extents& dims) {
  Array y = WithRank(x, std::ssize(dims));
  if (y.dims == dims) return y;
  if (x.builder->compiles()) return CompiledMove("BroadcastTo", y, {dims}, dims);
  for (int64_t axis = 0; axis < y.rank(); ++axis) {
    if (y.dims[axis] != dims[axis]) y.strides[axis] = 0;
  }
  y.dims = dims;
  return y;
}

Array RepeatEach(const Array& x, int64_t axis, int64_t times) {
  Extents dims = x.dims;
  dims.insert(dims.begin() + axis + 1, 1);
  const Array split = Reshape(x, dims);
  dims[axis + 1] = times;
  const Array repeated = Expand(split, dims);
  dims = x.dims;
  dims[axis] *= times;
  return Reshape(repeated, std::move(dims));
}

Array Slice(const Array& x, const std::vector<ops::SliceRange>& ranges) {
  Array y = x;
  Extents reversed;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const auto [start, step, count] = ranges[axis];
    y.dims[axis] = count;
    y.offset += (step > 0 ? start : start + (count - 1) * step) * x.strides[axis];
    y.strides[axis] *= std::abs(step);
    if (step < 0) reversed.push_back(axis);
  }
  if (y.count() == 0) return x.builder->Temporary(x.dtype, y.dims);
  if (x.builder->compiles() && !(reversed.empty() && y.is_dense())) return CompiledSlice(x, ranges, y.dims);
  if (reversed.empty()) return y;
  // CANN has no negative strides.
  const Array source = Movable(y);
  const Array flipped = x.builder->Temporary(source.dtype, y.dims);
  x.builder->Call(UF_ACLNN(Flip), {source, reversed, Out{flipped}});
  return Bitcast(flipped, x.dtype);
}

Array Slice(const Array& x, int64_t axis, int64_t start, int64_t count, int64_t step) {
  std::vector<ops::SliceRange> ranges;
  ranges.reserve(x.dims.size());
  for (const int64_t extent : x.dims) ranges.push_back({.start = 0, .step = 1, .count = extent});
  ranges[axis] = {.start = start, .step = step, .count = count};
  return Slice(x, ranges);
}

Array Concat(const std::vector<Array>& parts, int64_t axis) {
  Builder& builder = *parts[0].builder;
  Extents dims = parts[0].dims;
  dims[axis] = 0;
  std::vector<Array> sources;
  for (const Array& part : parts) {
    dims[axis] += part.dims[axis];
    if (part.count() > 0) sources.push_back(Movable(builder.compiles() ? Dense(part) : part));
  }
  if (sources.empty()) return builder.Temporary(parts[0].dtype, dims);
  if (sources.size() == 1) return Bitcast(sources[0], parts[0].dtype);
  const Array y = builder.Temporary(sources[0].dtype, dims);
  if (builder.compiles()) {
    builder.Call({.type = "ConcatD",
                  .inputs = {sources.begin(), sources.end()},
                  .outputs = {y},
                  .attributes = {{"concat_dim", axis}, {"N", std::ssize(sources)}},
                  .has_input_list = true});
  } else {
    builder.Call(UF_ACLNN(Cat), {sources, axis, Out{y}});
  }
  return Bitcast(y, parts[0].dtype);
}

Array Pad(const Array& x, const Extents& before, const Extents& after, Number fill) {
  Builder& builder = *x.builder;
  std::vector<ops::SliceRange> kept;
  Extents dims;
  Extents pairs;
  for (int64_t axis = 0; axis < x.rank(); ++axis) {
    const int64_t start = std::max<int64_t>(-before[axis], 0);
    const int64_t count = x.dims[axis] - start + std::min<int64_t>(after[axis], 0);
    kept.push_back({.start = start, .step = 1, .count = std::max<int64_t>(count, 0)});
    dims.push_back(x.dims[axis] + before[axis] + after[axis]);
    // The compiled operator starts at the first axis, the prebuilt one at the last.
    pairs.insert(builder.compiles() ? pairs.end() : pairs.begin(),
                 {std::max<int64_t>(before[axis], 0), std::max<int64_t>(after[axis], 0)});
  }
  Array inner = Slice(x, kept);
  if (inner.dims == dims) return inner;
  if (inner.count() == 0) return Full(builder, x.dtype, dims, fill);
  if (builder.compiles()) {
    Array y = builder.Temporary(x.dtype, dims);
    builder.Call({"PadV3", {Dense(inner), IntList(pairs), builder.Constant(x.dtype, fill)}, {y}});
    return y;
  }
  if (x.dtype == DType::kUint64) inner = AsSigned(inner);  // As `fill` is.
  const Array y = builder.Temporary(inner.dtype, dims);
  builder.Call(UF_ACLNN(ConstantPadNd), {inner, pairs, fill, Out{y}});
  return Bitcast(y, x.dtype);
}

Array Full(Builder& builder, DType dtype, const Extents& dims, Number value) {
  return Expand(builder.Constant(dtype, value), dims);
}

Array Iota(Builder& builder, int64_t count) {
  if (builder.compiles()) {
    CheckedVector<int64_t> values(count);
    std::iota(values.begin(), values.end(), 0);
    return builder.Indices(values);
  }
  Array y = builder.Temporary(DType::kInt64, {count});
  builder.Call(UF_ACLNN(Arange), {Number{0}, Number{count}, Number{1}, Out{y}});
  return y;
}

Extents BroadcastDims(const Extents& a, const Extents& b) {
  if (a.size() < b.size()) return BroadcastDims(b, a);
  Extents dims = a;
  for (size_t i = 1; i <= b.size(); ++i) {
    if (int64_t& extent = dims[dims.size() - i]; extent == 1) extent = b[b.size() - i];
  }
  return dims;
}

namespace {

// Has the run fail if one is out of range, and gives them as a list.
Array Reported(const Array& indices, BoundsCheck check) {
  Builder& builder = *indices.builder;
  if (check.extent == 0) builder.Fail(OutOfRange("there are {} indices, but their axis is empty", indices.count()));
  Array flat = Flatten(Cast(indices, DType::kInt64));
  const Builder::Report report = builder.Expect(check);
  Store(Reduce(Reduction::kMin, flat, {0}), report.lowest);
  Store(Reduce(Reduction::kMax, flat, {0}), report.highest);
  builder.EndReport(indices);
  return flat;
}

}  // namespace

Array CheckedIndices(const Array& indices, int64_t extent) {
  if (indices.count() == 0) return Cast(indices, DType::kInt64);
  const Array flat = Reported(indices, {BoundsCheck::Of::kIndices, extent});
  const Array length = Like(flat, extent);
  // The remainder is in range even where the index is not.
  if (!indices.builder->compiles()) return Reshape(Remainder(flat, length), indices.dims);
  const Array safe = Clamp(flat, -extent, extent - 1);
  return Reshape(Where(Less(safe, Like(safe, 0)), safe + length, safe), indices.dims);
}

Array CheckedPositions(const Array& positions, int64_t extent) {
  if (positions.count() == 0) return Cast(positions, DType::kInt64);
  return Reshape(Clamp(Reported(positions, {BoundsCheck::Of::kPositions, extent}), 0, extent - 1), positions.dims);
}

Array Take(const Array& x, int64_t axis, const Array& indices) {
  Builder& builder = *x.builder;
  const Array source = Movable(x);
  Extents dims = x.dims;
  dims[axis] = indices.count();
  const Array y = builder.Temporary(source.dtype, dims);
  if (builder.compiles()) {
    builder.Call({"GatherV2", {Dense(source), Dense(Flatten(indices)), IntList({axis})}, {y}});
  } else {
    builder.Call(UF_ACLNN(GatherV2), {source, axis, Flatten(indices), Out{y}});
  }
  dims.insert(dims.erase(dims.begin() + axis), indices.dims.begin(), indices.dims.end());
  return Reshape(Bitcast(y, x.dtype), std::move(dims));
}

Array TakeElements(const Array& x, int64_t axis, const Array& indices) {
  Builder& builder = *x.builder;
  const Array source = Movable(x);
  const Array y = builder.Temporary(source.dtype, indices.dims);
  if (builder.compiles()) {
    builder.Call({"GatherElements", {Dense(source), Dense(indices)}, {y}, {{"dim", axis}}});
  } else {
    builder.Call(UF_ACLNN(Gather), {source, axis, indices, Out{y}});
  }
  return Bitcast(y, x.dtype);
}

}  // namespace upflow::ascend
