#include "backends/cpu/tuned/attention/rows.h"

#include <algorithm>
#include <cmath>
#include <limits>

#include "backends/cpu/tuned/wide_copies.h"

namespace upflow::cpu {
namespace {

// With room for a sink, and for the last vector of scores.
int64_t ScoreStride(const AttentionOperands& in) { return RoundedUp(in.keys(), kLineFloats) + kLineFloats; }

constexpr int64_t kTotalsFloats = sizeof(SoftmaxTotals) / sizeof(float);

int64_t FloatsBeforeScores(const AttentionOperands& in, int64_t rows) {
  return RoundedUp(rows * (in.query.columns() + in.value.columns() + kTotalsFloats), kLineFloats);
}

// The result of one part of one row is its sums, and then its totals.
int64_t PartStride(const AttentionOperands& in) { return RoundedUp(in.value.columns() + kTotalsFloats, kLineFloats); }

float* PartsOfRow(const AttentionOperands& in, const RowAttention::Block& block, int64_t row,
                  const RowAttention::Parts& parts) {
  const int64_t index = (block.item * in.result.heads() + block.head(row)) * in.result.rows() + block.query(row);
  return parts.results + index * parts.count * PartStride(in);
}

void Prefetch(const HeadView& view, int64_t item, int64_t head, Interval rows) {
  for (int64_t row = rows.begin; row < rows.end; ++row) {
    const std::byte* start = view.At(item, head, row);
    for (int64_t at = 0; at < view.row_bytes(); at += kLineFloats * sizeof(float)) {
      __builtin_prefetch(start + at, /*rw=*/0, /*locality=*/2);
    }
  }
}

}  // namespace

RowAttention::RowAttention(Codegen& codegen, const AttentionTraits& traits)
    : traits_(traits),
      conversion_(codegen, traits.dtype),
      scores_(codegen.Code(RowScoresCode{FloatScalarOf(traits.dtype)})),
      soft_cap_(traits.op.scoring.soft_cap > 0 ? codegen.Code(SoftCapCode{}) : nullptr),
      softmax_(codegen.Code(RowSoftmaxCode{traits.zeroes()})),
      values_(codegen.Code(RowValuesCode{FloatScalarOf(traits.dtype)})),
      merge_(codegen.Code(RowValuesCode{Scalar::kF32})) {}

RowAttention::Scratch::Scratch(const AttentionOperands& in, int64_t rows, float* start)
    : queries(start),
      sums(queries + rows * in.query.columns()),
      totals(reinterpret_cast<SoftmaxTotals*>(sums + rows * in.value.columns())),
      scores(start + FloatsBeforeScores(in, rows)) {}

int64_t RowAttention::ScratchFloats(const AttentionOperands& in, int64_t rows) {
  return FloatsBeforeScores(in, rows) + (rows + 1) * ScoreStride(in);
}

int64_t RowAttention::PartFloats(const AttentionOperands& in, int64_t parts) {
  return in.result.items() * in.result.heads() * in.result.rows() * parts * PartStride(in);
}

void RowAttention::Run(const AttentionOperands& in, const Block& block, float* scratch) const {
  const Scratch at(in, block.rows(), scratch);
  const int64_t size = in.value.columns();
  Attend(in, block, in.Window(traits_.op.scoring, block.item, block.queries), /*with_sinks=*/true, at);
  for (int64_t row = 0; row < block.rows(); ++row) {
    conversion_.Narrow(at.sums + row * size, in.result.At(block.item, block.head(row), block.query(row)), size);
  }
}

void RowAttention::RunPart(const AttentionOperands& in, const Block& block, const Parts& parts, int64_t part,
                           float* scratch) const {
  const Scratch at(in, block.rows(), scratch);
  const int64_t size = in.value.columns();
  const Interval window = in.Window(traits_.op.scoring, block.item, block.queries);
  const Interval share = ShareOf(std::max<int64_t>(window.size(), 0), part, parts.count, kLineFloats);
  Attend(in, block, {window.begin + share.begin, window.begin + share.end}, /*with_sinks=*/part == 0, at);
  for (int64_t row = 0; row < block.rows(); ++row) {
    // The NaNs of an empty part must not spoil the others.
    if (traits_.zeroes() == ZeroWeights::kNone && at.totals[row].sum == 0) std::fill_n(at.sums + row * size, size, 0);
    float* result = PartsOfRow(in, block, row, parts) + part * PartStride(in);
    *reinterpret_cast<SoftmaxTotals*>(std::copy_n(at.sums + row * size, size, result)) = at.totals[row];
  }
}

void RowAttention::Merge(const AttentionOperands& in, const Block& block, const Parts& parts, float* scratch) const {
  const int64_t size = in.value.columns();
  const int64_t stride = PartStride(in);
  float weights[kMostParts];
  for (int64_t row = 0; row < block.rows(); ++row) {
    const float* results = PartsOfRow(in, block, row, parts);
    const auto totals = [&](int64_t part) {
      return *reinterpret_cast<const SoftmaxTotals*>(results + part * stride + size);
    };
    float largest = std::numeric_limits<float>::lowest();
    for (int64_t part = 0; part < parts.count; ++part) largest = std::max(largest, totals(part).largest);
    float sum = 0;
    for (int64_t part = 0; part < parts.count; ++part) {
      weights[part] = totals(part).sum * std::exp(totals(part).largest - largest);
      sum += weights[part];
    }
    const bool is_zero = (sum == 0 && traits_.zeroes() != ZeroWeights::kNone) ||
                         (std::isnan(sum) && traits_.zeroes() == ZeroWeights::kAllNans);
    for (int64_t part = 0; part < parts.count; ++part) weights[part] = is_zero ? 0 : weights[part] / sum;

    std::fill_n(scratch, size, 0);
    const RowValuesArguments merging{.weights = weights,
                                     .rows = 1,
                                     .values = results,
                                     .value_stride = stride,
                                     .valid_keys = parts.count,
                                     .size = size,
                                     .sums = scratch};
    merge_(&merging, 0, parts.count);
    conversion_.Narrow(scratch, in.result.At(block.item, block.head(row), block.query(row)), size);
  }
}

void RowAttention::Attend(const AttentionOperands& in, const Block& block, Interval keys, bool with_sinks,
                          const Scratch& scratch) const {
  const int64_t rows = block.rows();
  const int64_t key_size = in.query.columns();
  const int64_t value_size = in.value.columns();
  const int64_t value_head = in.HeadOf(in.value, block.heads.begin);
  const int64_t stride = ScoreStride(in);
  const int64_t valid_keys = in.lengths.At(block.item, in.keys());

  for (int64_t row = 0; row < rows; ++row) {
    conversion_.Widen(in.query.At(block.item, block.head(row), block.query(row)), scratch.queries + row * key_size,
                      key_size);
  }
  const RowScoresArguments scoring{.queries = scratch.queries,
                                   .rows = rows,
                                   .size = key_size,
                                   .keys = in.key.At(block.item, in.HeadOf(in.key, block.heads.begin), 0),
                                   .key_stride = in.key.row_stride(),
                                   .valid_keys = valid_keys,
                                   .scores = scratch.scores,
                                   .score_stride = stride,
                                   .scale = static_cast<float>(traits_.op.scoring.ScaleFor(key_size))};
  scores_(&scoring, keys.begin, keys.end);
  Prefetch(in.value, block.item, value_head, {keys.begin, std::min(keys.begin + kKeysAhead, keys.end)});
  for (int64_t index = 0; index < rows; ++index) {
    const Row row = RowOf(in, block, index, keys);
    const RowSoftmaxArguments softmax{scratch.scores + index * stride, scratch.totals + index};
    AdjustScores(in, row, softmax.scores, scratch.scores + rows * stride);
    const bool has_sink = with_sinks && in.sinks;
    if (has_sink) conversion_.Widen(in.sinks.At(0, 0, 0, row.head), softmax.scores + row.keys.end, 1);
    softmax_(&softmax, row.keys.begin, row.keys.end + (has_sink ? 1 : 0));
  }

  // The heads of one query see the same keys, unless a mask tells them apart.
  const int64_t queries = block.queries.size();
  const int64_t together = traits_.mask_hides() && in.mask.heads() > 1 ? 1 : block.heads.size();
  std::fill_n(scratch.sums, rows * value_size, 0.0F);
  for (int64_t first = keys.begin; first < keys.end; first += kKeysAhead) {
    const Interval in_cache = {first, std::min(first + kKeysAhead, keys.end)};
    for (int64_t row = 0; row < rows / together; ++row) {
      AddValues(in, RowOf(in, block, row, in_cache),
                {.weights = scratch.scores + row * stride,
                 .weight_stride = queries * stride,
                 .rows = together,
                 .values = in.value.At(block.item, value_head, 0),
                 .value_stride = in.value.row_stride(),
                 .valid_keys = valid_keys,
                 .size = value_size,
                 .sums = scratch.sums + row * value_size,
                 .sum_stride = queries * value_size});
    }
  }
}

// With those of `keys` that it sees.
RowAttention::Row RowAttention::RowOf(const AttentionOperands& in, const Block& block, int64_t index,
                                      Interval keys) const {
  // A lone query sees them all, and the loop over values is short enough for that to count.
  if (block.queries.size() == 1) return {block.item, block.heads.begin + index, block.queries.begin, keys};
  const int64_t query = block.query(index);
  const Interval window = in.Window(traits_.op.scoring, block.item, {query, query + 1});
  const int64_t begin = std::max(window.begin, keys.begin);
  return {block.item, block.head(index), query, {begin, std::max(std::min(window.end, keys.end), begin)}};
}

void RowAttention::AdjustScores(const AttentionOperands& in, const Row& row, float* scores, float* spare) const {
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
}

void RowAttention::AddValues(const AttentionOperands& in, const Row& row, const RowValuesArguments& arguments) const {
  const Interval keys = row.keys;
  int64_t begin = keys.begin;
  for (int64_t key = begin; traits_.mask_hides() && key < keys.end; ++key) {
    if (*in.mask.At<uint8_t>(row.item, row.head, row.query, key) != 0) continue;
    if (begin < key) values_(&arguments, begin, key);
    begin = key + 1;
  }
  if (begin < keys.end) values_(&arguments, begin, keys.end);
}

}  // namespace upflow::cpu
