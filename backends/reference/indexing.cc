// Operators that move elements by indices, each of which is checked.

#include "graph/ops/movement/indexing.h"

#include <utility>

#include "backends/reference/arithmetic.h"
#include "backends/reference/families.h"
#include "graph/ops/attention/tensor_scatter.h"
#include "graph/ops/axes.h"

namespace upflow::reference {
namespace {

Status Gather(const ops::Gather& op, Call& call) {
  const Tensor& data = call.input(0);
  const Tensor& indices = call.input(1);
  const size_t axis = op.axis.In(data.rank());
  const auto [outer, extent, inner] = ops::SplitAt(data.dims(), axis);
  const int64_t count = indices.count();
  for (int64_t i = 0; i < count; ++i) {
    UF_ASSIGN_OR_RETURN(const int64_t index, CheckedIndex(indices, i, data, axis));
    for (int64_t block = 0; block < outer; ++block) {
      CopyElements(data, (block * extent + index) * inner, call.output(0), (block * count + i) * inner, inner);
    }
  }
  return Ok();
}

// The offset in the data of the element that each index selects.
Result<Ints> ElementOffsets(const Call& call, ops::Axis indexed) {
  const Tensor& data = call.input(0);
  const Tensor& indices = call.input(1);
  const size_t axis = indexed.In(data.rank());
  Extents strides = RowMajorStrides(data.dims());
  const int64_t stride = std::exchange(strides[axis], 0);
  Ints offsets = StridedOffsets(indices.dims(), strides);
  for (size_t i = 0; i < offsets.size(); ++i) {
    UF_ASSIGN_OR_RETURN(const int64_t index, CheckedIndex(indices, i, data, axis));
    offsets[i] += index * stride;
  }
  return offsets;
}

// The offset in the data of each element of the slices that tuples of indices select.
Result<Ints> SliceOffsets(const Call& call, int64_t batch_axes) {
  const Tensor& data = call.input(0);
  const Tensor& indices = call.input(1);
  const int64_t depth = indices.dims().back();
  const auto [batches, tuples, unused] = ops::SplitAt(indices.dims(), batch_axes, indices.rank() - 1);
  const int64_t slice_size = ops::SplitAt(data.dims(), batch_axes, batch_axes + depth).inner;
  Ints offsets;
  for (int64_t tuple = 0; tuple < batches * tuples; ++tuple) {
    int64_t slice = tuple / tuples;
    for (int64_t i = 0; i < depth; ++i) {
      UF_ASSIGN_OR_RETURN(const int64_t index, CheckedIndex(indices, tuple * depth + i, data, batch_axes + i));
      slice = slice * data.dims()[batch_axes + i] + index;
    }
    for (int64_t i = 0; i < slice_size; ++i) offsets.push_back(slice * slice_size + i);
  }
  return offsets;
}

Status GatherByElement(const ops::GatherElements& op, Call& call) {
  UF_ASSIGN_OR_RETURN(const Ints offsets, ElementOffsets(call, op.axis));
  GatherElements(call.input(0), offsets, call.output(0));
  return Ok();
}

Status GatherNd(const ops::GatherNd& op, Call& call) {
  UF_ASSIGN_OR_RETURN(const Ints offsets, SliceOffsets(call, op.batch_axes));
  GatherElements(call.input(0), offsets, call.output(0));
  return Ok();
}

template <class T>
Scratch<T> Merged(T (*merge)(T, T), Scratch<T> data, const Ints& offsets, const Scratch<T>& updates) {
  for (size_t i = 0; i < offsets.size(); ++i) data[offsets[i]] = merge(data[offsets[i]], updates[i]);
  return data;
}

Status Scatter(const Call& call, ops::ScatterReduction reduction, const Ints& offsets) {
  const Tensor& updates = call.input(2);
  const Tensor& data = call.input(0);
  constexpr const Arithmetic* kMerges[] = {nullptr, &kAdd, &kMultiply, &kMaximum, &kMinimum};
  const Arithmetic* merge = kMerges[static_cast<int>(reduction)];
  if (merge == nullptr) {
    CopyElements(data, 0, call.output(0), 0, data.count());
    for (size_t i = 0; i < offsets.size(); ++i) CopyElements(updates, i, call.output(0), offsets[i]);
  } else if (IsFloat(data.dtype())) {
    call.StoreOutput(0, Merged(merge->on_floats, ToDoubles(data), offsets, ToDoubles(updates)));
  } else {
    call.StoreOutput(0, Merged(merge->For(data.dtype()), ToInts(data), offsets, ToInts(updates)));
  }
  return Ok();
}

Status ScatterByElement(const ops::ScatterElements& op, Call& call) {
  UF_ASSIGN_OR_RETURN(const Ints offsets, ElementOffsets(call, op.axis));
  return Scatter(call, op.reduction, offsets);
}

Status ScatterNd(const ops::ScatterNd& op, Call& call) {
  UF_ASSIGN_OR_RETURN(const Ints offsets, SliceOffsets(call, 0));
  return Scatter(call, op.reduction, offsets);
}

Status TensorScatter(Call& call) {
  const Tensor& cache = call.input(0);
  const Tensor& update = call.input(1);
  UF_ASSIGN_OR_RETURN(const auto op, ops::Parse<ops::TensorScatter>(call.node()));
  const size_t axis = op.AxisIn(cache.rank());
  const auto [outer, capacity, inner] = ops::SplitAt(cache.dims(), axis);
  const int64_t length = update.dims()[axis];
  CopyElements(cache, 0, call.output(0), 0, cache.count());
  for (int64_t block = 0; block < outer; ++block) {
    const int64_t batch = block / (outer / cache.dims()[0]);
    const int64_t start = call.has_input(2) ? call.input(2).IntAt(batch) : 0;
    UF_RETURN_IF_ERROR(op.CheckStart(batch, start, length, capacity));
    for (int64_t step = 0; step < length; ++step) {
      const int64_t row = (start % capacity + step) % capacity;
      CopyElements(update, (block * length + step) * inner, call.output(0), (block * capacity + row) * inner, inner);
    }
  }
  return Ok();
}

// An index that is out of range selects nothing.
Status OneHot(const ops::OneHot& op, Call& call) {
  const Tensor& out = call.output(0);
  const size_t axis = op.axis.In(out.rank());
  const auto [outer, depth, inner] = ops::SplitAt(out.dims(), axis);
  const bool counts_from_end = !IsUnsignedInteger(call.input(0).dtype());
  FillWith(call.input(2), out);
  for (int64_t i = 0; i < outer * inner; ++i) {
    int64_t index = call.input(0).IntAt(i);
    if (index < 0 && counts_from_end) index += depth;
    if (index >= 0 && index < depth)
      CopyElements(call.input(2), 1, out, (i / inner * depth + index) * inner + i % inner);
  }
  return Ok();
}

Status NonZero(Call& call) {
  const Tensor& data = call.input(0);
  Ints found;
  for (int64_t i = 0, count = data.count(); i < count; ++i) {
    if (data.dtype() == DType::kString ? data.data<StringRef>()[i].size != 0 : data.DoubleAt(i) != 0)
      found.push_back(i);
  }
  const Extents strides = RowMajorStrides(data.dims());
  Ints positions;
  for (size_t axis = 0; axis < data.rank(); ++axis) {
    for (const int64_t offset : found) positions.push_back(offset / strides[axis] % data.dims()[axis]);
  }
  UF_RETURN_IF_ERROR(call.AllocateOutput(0, {std::ssize(strides), std::ssize(found)}));
  call.StoreOutput(0, positions);
  return Ok();
}

constexpr KernelDef kKernels[] = {
    {"Gather", Parsed<Gather>},       {"GatherElements", Parsed<GatherByElement>},
    {"GatherND", Parsed<GatherNd>},   {"NonZero", NonZero},
    {"OneHot", Parsed<OneHot>},       {"ScatterElements", Parsed<ScatterByElement>},
    {"ScatterND", Parsed<ScatterNd>}, {"TensorScatter", TensorScatter},
};

}  // namespace

std::span<const KernelDef> IndexingKernels() { return kKernels; }

}  // namespace upflow::reference
