#include "graph/ops/movement/indexing.h"

#include <algorithm>

#include "backends/ascend/cann/aclnn_math.h"
#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/operators/operator.h"

namespace upflow::ascend {
namespace {

// Input 1, safe for an axis of `extent`. Constant indices that are in order need no check on the device.
Array SafeIndices(const Op& op, int64_t extent) {
  if (const Tensor* known = op.known(1)) {
    const auto is_safe = [&](int64_t index) { return index >= 0 && index < extent; };
    if (std::ranges::all_of(known->ToInts(), is_safe)) return Cast(op[1], DType::kInt64);
  }
  return CheckedIndices(op[1], extent);
}

Result<Array> Gather(const ops::Gather& gather, const Op& op) {
  const int64_t axis = gather.axis.In(op[0].rank());
  const int64_t extent = op[0].dims[axis];
  if (const Tensor* known = op.known(1); known != nullptr && known->count() == 1) {
    const int64_t index = known->IntAt(0);
    if (index >= -extent && index < extent) return Slice(op[0], axis, index < 0 ? index + extent : index, 1);
  }
  return Take(op[0], axis, SafeIndices(op, extent));
}

Result<Array> GatherElements(const ops::GatherElements& gather, const Op& op) {
  const int64_t axis = gather.axis.In(op[0].rank());
  return TakeElements(op[0], axis, SafeIndices(op, op[0].dims[axis]));
}

// The data of GatherND or ScatterND as a matrix, and for each index tuple the row that it names.
struct Rows {
  Array matrix;
  Array indices;
};

Rows AsRows(const Array& data, const Array& tuples, int64_t batch_rank) {
  Builder& builder = *data.builder;
  const ExtentsView dims = data.dims;
  const int64_t depth = tuples.dims.back();
  const int64_t batches = CountOf(dims.first(batch_rank));
  const int64_t per_batch = CountOf(ExtentsView(tuples.dims).subspan(batch_rank, tuples.rank() - batch_rank - 1));
  const Array grouped = Reshape(tuples, {batches, per_batch, depth});
  Array row = batches > 1 ? AlongAxis(Iota(builder, batches), 0, 3) : Array{};
  for (int64_t i = 0; i < depth; ++i) {
    const int64_t extent = dims[batch_rank + i];
    const Array coordinate = CheckedIndices(Slice(grouped, 2, i, 1), extent);
    row = row ? row * Like(row, extent) + coordinate : coordinate;
  }
  if (!row) row = builder.Constant(DType::kInt64, 0);
  return {.matrix = Reshape(data, {CountOf(dims.first(batch_rank + depth)), CountOf(dims.subspan(batch_rank + depth))}),
          .indices = Flatten(Expand(row, {batches, per_batch, 1}))};
}

// aclnnGatherNd has no batch axes and few types.
Result<Array> GatherND(const ops::GatherNd& gather, const Op& op) {
  const Rows rows = AsRows(op[0], op[1], gather.batch_axes);
  return Take(rows.matrix, 0, rows.indices);
}

Result<Array> Scatter(const Op& op, ops::ScatterReduction reduction, const Array& data, int64_t axis,
                      const Array& indices, const Array& updates) {
  using enum ops::ScatterReduction;
  if (reduction == kMax || reduction == kMin) return Unsupported("aclnnScatter reduces only with add and mul");
  const int64_t mode = reduction == kNone ? 0 : reduction == kAdd ? 1 : 2;
  if (updates.count() == 0) return data;
  Array y = op.builder().Temporary(AsSigned(data).dtype, data.dims);
  op.builder().Call(UF_ACLNN(Scatter), {AsSigned(data), axis, indices, AsSigned(updates), mode, Out{y}});
  return y;
}

Result<Array> ScatterElements(const ops::ScatterElements& scatter, const Op& op) {
  const int64_t axis = scatter.axis.In(op[0].rank());
  return Scatter(op, scatter.reduction, op[0], axis, SafeIndices(op, op[0].dims[axis]), op[2]);
}

// aclnnScatterNd has neither integers nor reductions.
Result<Array> ScatterND(const ops::ScatterNd& scatter, const Op& op) {
  const Rows rows = AsRows(op[0], op[1], 0);
  const Extents dims = {rows.indices.count(), rows.matrix.dims[1]};
  return Scatter(op, scatter.reduction, rows.matrix, 0, Expand(AlongAxis(rows.indices, 0, 2), dims),
                 Reshape(op[2], dims));
}

Result<Array> NonZero(const Op& op) {
  const Array x = op[0];
  if (x.rank() == 0) return Unsupported("aclnnNonzeroV2 takes no scalar");
  const Array room = op.builder().Temporary(DType::kInt64, {x.rank(), x.count()});
  op.builder().Call(UF_ACLNN(NonzeroV2), {x, Out{room}});
  op.builder().SetOpenOutput({.value = op.node().output(0), .room = room});
  return Array{};
}

constexpr Operator kOperators[] = {
    {.name = "Gather", .lower = Parsed<Gather>, .peeked_inputs = Inputs(1)},
    {.name = "GatherElements", .lower = Parsed<GatherElements>, .peeked_inputs = Inputs(1)},
    {"GatherND", Parsed<GatherND>},
    {.name = "ScatterElements", .lower = Parsed<ScatterElements>, .peeked_inputs = Inputs(1)},
    {"ScatterND", Parsed<ScatterND>},
    {"NonZero", NonZero},
};

}  // namespace

std::span<const Operator> IndexingOperators() { return kOperators; }

}  // namespace upflow::ascend
