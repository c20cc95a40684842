#include "backends/cpu/tuned/attention/rows.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/tuned/wide_copies.h"

namespace upflow::cpu {
namespace {

// Their values stay in L1 from one query to the next.
constexpr int64_t kKeysAtOnce = 32;

// With room for a sink, and for the last vector of scores.
int64_t ScoreStride(const AttentionOperands& in) { return RoundedUp(in.keys(), kLineFloats) + kLineFloats; }

}  // namespace

RowAttention::RowAttention(Codegen& codegen, const AttentionTraits& traits)
    : traits_(traits),
      conversion_(codegen, traits.dtype),
      scores_(codegen.Code(RowScoresCode{FloatScalarOf(traits.dtype)})),
      soft_cap_(traits.op.scoring.soft_cap > 0 ? codegen.Code(SoftCapCode{}) : nullptr),
      softmax_(codegen.Code(RowSoftmaxCode{traits.zeroes()})),
      values_(codegen.Code(RowValuesCode{FloatScalarOf(traits.dtype)})) {}

int64_t RowAttention::ScratchFloats(const AttentionOperands& in, int64_t rows) {
  return RoundedUp(rows * (in.query.columns() + in.value.columns()), kLineFloats) + (rows + 1) * ScoreStride(in);
}

void RowAttention::Run(const AttentionOperands& in, const Block& block, float* scratch) const {
  const int64_t rows = block.rows();
  const int64_t key_size = in.query.columns();
  const int64_t value_size = in.value.columns();
  const int64_t stride = ScoreStride(in);
  float* queries = scratch;
  float* sums = queries + rows * key_size;
  float* scores = scratch + RoundedUp(rows * (key_size + value_size), kLineFloats);
  const Interval keys = in.Window(traits_.op.scoring, block.item, block.queries);

  for (int64_t row = 0; row < rows; ++row) {
    conversion_.Widen(in.query.At(block.item, block.head(row), block.query(row)), queries + row * key_size, key_size);
  }
  const RowScoresArguments scoring{.queries = queries,
                                   .rows = rows,
                                   .size = key_size,
                                   .keys = in.key.At(block.item, in.HeadOf(in.key, block.heads.begin), 0),
                                   .key_stride = in.key.row_stride(),
                                   .scores = scores,
                                   .score_stride = stride,
                                   .scale = static_cast<float>(traits_.op.scoring.ScaleFor(key_size))};
  scores_(&scoring, keys.begin, keys.end);
  for (int64_t row = 0; row < rows; ++row) {
    MakeWeights(in, RowOf(in, block, row), scores + row * stride, scores + rows * stride);
  }

  std::fill_n(sums, rows * value_size, 0.0F);
  for (int64_t first = keys.begin; first < keys.end; first += kKeysAtOnce) {
    for (int64_t row = 0; row < rows; ++row) {
      // A lone query's window is known already, and this loop is short enough for that to count.
      const Row own = block.queries.size() == 1 ? Row{block.item, block.heads.begin + row, block.queries.begin, keys}
                                                : RowOf(in, block, row);
      const Interval part = {std::max(first, own.keys.begin), std::min(first + kKeysAtOnce, own.keys.end)};
      AddValues(in, own, part, scores + row * stride, sums + row * value_size);
    }
  }
  for (int64_t row = 0; row < rows; ++row) {
    conversion_.Narrow(sums + row * value_size, in.result.At(block.item, block.head(row), block.query(row)),
                       value_size);
  }
}

RowAttention::Row RowAttention::RowOf(const AttentionOperands& in, const Block& block, int64_t index) const {
  const int64_t query = block.query(index);
  return {block.item, block.head(index), query, in.Window(traits_.op.scoring, block.item, {query, query + 1})};
}

void RowAttention::MakeWeights(const AttentionOperands& in, const Row& row, float* scores, float* spare) const {
  const auto [begin, end] = row.keys;
  const auto fill_masked = [&](float fill) {
    for (int64_t key = row.keys.begin; key < row.keys.end; ++key) {
      if (*in.mask.At<uint8_t>(row.item, row.head, row.query, key) == 0) scores[key] = fill;
    }
  };
  if (const SoftCapArguments capping{scores, traits_.op.scoring.soft_cap}; soft_cap_ != nullptr) {
    soft_cap_(&capping, begin, end);
  }
  if (in.mask && !traits_.mask_hides()) fill_masked(*traits_.op.mask_fill);
  if (in.bias && begin < end) {
    const int64_t count = in.bias.columns() == 1 ? 1 : end - begin;
    conversion_.Widen(in.bias.At(row.item, row.head, row.query, begin), spare, count);
    std::fill(spare + count, spare + (end - begin), spare[0]);
    for (int64_t key = begin; key < end; ++key) scores[key] += spare[key - begin];
  }
  if (traits_.mask_hides()) fill_masked(-INFINITY);
  if (in.sinks) conversion_.Widen(in.sinks.At(0, 0, 0, row.head), scores + end, 1);
  const SoftmaxArguments softmax{scores};
  softmax_(&softmax, begin, in.sinks ? end + 1 : end);
}

void RowAttention::AddValues(const AttentionOperands& in, const Row& row, Interval keys, const float* weights,
                             float* sums) const {
  const RowValuesArguments arguments{.weights = weights,
                                     .values = in.value.At(row.item, in.HeadOf(in.value, row.head), 0),
                                     .value_stride = in.value.row_stride(),
                                     .size = in.value.columns(),
                                     .sums = sums};
  int64_t begin = keys.begin;
  for (int64_t key = begin; traits_.mask_hides() && key < keys.end; ++key) {
    if (*in.mask.At<uint8_t>(row.item, row.head, row.query, key) != 0) continue;
    if (begin < key) values_(&arguments, begin, key);
    begin = key + 1;
  }
  if (begin < keys.end) values_(&arguments, begin, keys.end);
}

}  // namespace upflow::cpu
