#include "graph/onnx/ragged_batch.h"

#include "graph/ops/attention/heads.h"
#include "graph/ops/counting.h"
#include "graph/ops/formula.h"

namespace upflow::onnx {

RaggedBatch::RaggedBatch(BodyWriter& b, Expr offsets, Expr tokens) : b_(b), count_(b.Extent(tokens, 0)) {
  offsets = CheckedLengths(b, offsets, tokens, 0);
  const Expr starts = b.Slice(offsets, 0, b.Ints({0}), b.Ints({-1}));
  lengths_ = b.Op("Sub", {b.Slice(offsets, 0, b.Ints({1}), b.Ints({INT64_MAX})), starts});
  const Expr steps = UpTo(b, b.Op("ReduceMax", {lengths_}));
  is_real_ = b.Op("Less", {steps, AlongAxis(b, lengths_, 0, 2)});
  places_ = b.Op("Where", {is_real_, b.Op("Add", {AlongAxis(b, starts, 0, 2), steps}), count_});
}

Expr RaggedBatch::Padded(Expr x) const {
  const Expr checked = ops::ReshapeTo(b_, x, {count_, b_.Op("Shape", {x}, {{"start", 1}})});
  return b_.Op("Gather", {Resized(b_, checked, 0, Plus(b_, count_, 1)), places_});
}

// The reshape fails unless the offsets cover all tokens.
Expr RaggedBatch::Packed(Expr x) const {
  const Expr rows = b_.Op("GatherND", {x, b_.Transpose(b_.Op("NonZero", {is_real_}), {1, 0})});
  return ops::ReshapeTo(b_, rows, {count_, b_.Op("Shape", {x}, {{"start", 2}})});
}

Expr RowsFrom(BodyWriter& b, Expr x, Expr starts, int64_t count) {
  const Expr rows = b.Op("Add", {b.Op("Unsqueeze", {starts, b.Ints({-1})}), UpTo(b, b.Int(count))});
  return b.Op("GatherND", {x, b.Op("Unsqueeze", {rows, b.Ints({-1})})}, {{"batch_dims", 1}});
}

Capture::Capture(BodyWriter& b, size_t input, Expr lengths)
    : b_(b), capacity_(b.read().Int("state_update_capacity", 0)), counts_(lengths) {
  constexpr int64_t kLargestCapacity = 8;
  if (capacity_ < 0 || capacity_ > kLargestCapacity) {
    b.Fail(InvalidModel("state_update_capacity is {}, but must be 0 to {}", capacity_, kLargestCapacity));
    capacity_ = 0;
  }
  if (capacity_ > 0) counts_ = b.Op("Min", {Int64s(b, b.Input(input)), lengths});
}

Expr Capture::Of(Expr x, Expr filler) const {
  const int64_t rank = b_.RankOf(x);
  const Expr is_wanted =
      b_.Op("Less", {AlongAxis(b_, UpTo(b_, b_.Int(capacity_)), 1, rank), AlongAxis(b_, counts_, 0, rank)});
  return b_.Op("Where", {is_wanted, Resized(b_, x, 1, b_.Ints({capacity_})), filler});
}

}  // namespace upflow::onnx
