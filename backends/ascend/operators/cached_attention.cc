#include "backends/ascend/operators/cached_attention.h"

#include <algorithm>
#include <bit>
#include <cstdint>
#include <tuple>

#include "backends/ascend/primitives/attention.h"
#include "backends/ascend/primitives/decoding.h"
#include "backends/ascend/primitives/flash_attention.h"
#include "backends/kit/backend.h"
#include "graph/ops/attention/cached_attention.h"

namespace upflow::ascend {
namespace {

using enum ops::CachedAttention::Input;
using enum ops::CachedAttention::Output;
using ops::Scoring;

// All that a program's calls assume about the starts and the lengths.
struct Regime {
  int64_t reach = 0;  // A part of the cache that has every key that is seen.
  bool has_left_window = false;
  bool has_right_window = false;
  bool has_empty_item = false;

  bool operator==(const Regime&) const = default;
};

struct Progress {
  Regime regime;
  Extents seen;  // For each item, how many keys its last query sees.
};

// What the starts and the lengths must fit.
struct Room {
  Scoring scoring;
  int64_t queries;
  int64_t new_tokens;
  int64_t capacity;
  int64_t covered = INT64_MAX;    // By the bias and the mask.
  int64_t positions = INT64_MAX;  // Of the rotary tables.

  Status Check(int64_t item, int64_t start, int64_t length) const {
    UF_RETURN_IF_ERROR(ops::CheckValidLength(item, length, capacity));
    if (start < 0 || start > capacity - new_tokens) {
      return OutOfRange("item {} has {} new tokens from position {}, but its cache holds {}", item, new_tokens, start,
                        capacity);
    }
    if (length > covered)
      return OutOfRange("item {} has {} valid keys, but the bias or mask covers {}", item, length, covered);
    if (queries == 0 || start + queries <= positions) return Ok();
    return OutOfRange("item {} reaches position {}, but the rotary tables have {} rows", item, start + queries - 1,
                      positions);
  }

  // The reach doubles, so a sequence needs few programs, and reads at most twice its valid part.
  Result<Progress> Measure(const Tensor& starts, const Tensor& lengths) const {
    constexpr int64_t kLeastReach = 128;
    Progress progress;
    Regime& regime = progress.regime;
    int64_t longest = kLeastReach;
    for (int64_t item = 0; item < starts.count(); ++item) {
      const int64_t start = starts.IntAt(item);
      const int64_t length = lengths.IntAt(item);
      UF_RETURN_IF_ERROR(Check(item, start, length));
      const Scoring::KeyRange last = scoring.Window(start, std::max<int64_t>(queries - 1, 0), length);
      progress.seen.push_back(std::clamp<int64_t>(last.end, 0, length));
      longest = std::max(longest, progress.seen.back());
      regime.has_left_window |= scoring.left_window != Scoring::kUnbounded && start + queries - 1 > scoring.left_window;
      regime.has_right_window |= scoring.Window(start, 0, length).end < length;
      regime.has_empty_item |= length == 0;
    }
    regime.reach = std::min(capacity, static_cast<int64_t>(std::bit_ceil(static_cast<uint64_t>(longest))));
    return progress;
  }
};

Room RoomOf(const ops::CachedAttention& step, const Op& op, int64_t new_tokens) {
  Room room{.scoring = step.scoring, .queries = op[kQuery].dims[1], .new_tokens = new_tokens};
  room.capacity = op[kPastKey].dims[2];
  if (const Tensor* least = op.known(kCapacity)) room.capacity = std::max(room.capacity, least->IntAt(0));
  for (const size_t input : {kBias, kMask}) {
    if (op[input]) room.covered = std::min(room.covered, op[input].dims.back());
  }
  if (op[kCos] && !op[kPositions]) room.positions = op[kCos].dims[0];
  return room;
}

// [B, S, 1]: the place of each token in the cache.
Array Places(const Op& op) {
  const int64_t tokens = op[kQuery].dims[1];
  const Array starts = AlongAxis(op[kStarts], 0, 3);
  return tokens == 1 ? starts : Cast(starts, DType::kInt64) + AlongAxis(Iota(op.builder(), tokens), 1, 3);
}

Rotation RotationOf(const ops::CachedAttention& step, const Op& op) {
  const int64_t items = op[kQuery].dims[0];
  const int64_t tokens = op[kQuery].dims[1];
  const Array positions =
      op[kPositions] ? Reshape(CheckedPositions(op[kPositions], op[kCos].dims[0]), {items, tokens, 1}) : Places(op);
  // Each half of a head needs the row, so it is picked twice.
  const Array rows = Flatten(step.interleaved ? positions : Expand(positions, {items, tokens, 2}));
  const auto table = [&](size_t input) {
    const Array picked = Take(op[input], 0, rows);
    return Reshape(step.interleaved ? RepeatEach(picked, 1, 2) : picked, {items, tokens, 1, 2 * op[input].dims[1]});
  };
  return {.cos = table(kCos), .sin = table(kSin), .interleaved = step.interleaved};
}

// Heads come before tokens.
struct Operands {
  Array query, key, value;
};

Operands NewTokens(const ops::CachedAttention& step, const Op& op) {
  Operands fresh{op[kQuery], op[kKey], op[kValue]};
  Array turned;
  if (!fresh.key) {
    const int64_t heads = op[kQuery].dims[2] - 2 * step.key_heads;
    const auto part = [&](int64_t first, int64_t count) { return Slice(op[kQuery], 2, first, count); };
    fresh = {part(0, heads), part(heads, step.key_heads), part(heads + step.key_heads, step.key_heads)};
    if (op[kCos]) turned = part(0, heads + step.key_heads);
  }
  if (op[kCos] && op[kCos].count() > 0 && fresh.query.count() > 0) {
    std::tie(fresh.query, fresh.key) = Rotate(fresh.query, fresh.key, turned, RotationOf(step, op));
  }
  return {SwapAxes(fresh.query, 1, 2), SwapAxes(fresh.key, 1, 2), SwapAxes(fresh.value, 1, 2)};
}

// Crops or pads the last axis of a bias or a mask.
Array WithKeys(const Array& x, int64_t keys) {
  if (!x) return x;
  Extents growth(x.rank());
  growth.back() = keys - x.dims.back();
  return Pad(x, Extents(x.rank()), growth, 0);
}

// The call reads only the valid keys, however long the cache is. Absent if it cannot serve.
Array AttendByLengths(const ops::CachedAttention& step, const Op& op, Operands in, const Progress& progress) {
  Builder& builder = op.builder();
  const Regime& regime = progress.regime;
  if (op[kBias] || op[kMask] || op[kSinks] || step.scoring.soft_cap > 0 || regime.has_left_window) return {};
  const bool narrows = in.query.dtype == DType::kFloat32 && builder.precision() == Precision::kFp16;
  const bool is_masked = regime.has_right_window && in.query.dims[2] > 1;
  Array like_query = in.query;
  if (narrows) like_query.dtype = DType::kFloat16;
  if (!HasFlashAttention(like_query, in.key, in.value, is_masked)) return {};
  if (narrows) {
    const auto narrowed = [&](const Array& cache) { return Cast(Slice(cache, 2, 0, regime.reach), DType::kFloat16); };
    in = {Cast(in.query, DType::kFloat16), narrowed(in.key), narrowed(in.value)};
  }
  Array hidden;
  if (is_masked) {
    Array keys = Iota(builder, in.key.dims[2]);
    if (step.scoring.right_window > 0) keys = keys - Like(keys, step.scoring.right_window);
    hidden = Less(Reshape(Places(op), {in.query.dims[0], 1, in.query.dims[2], 1}), keys);
  }
  return FlashAttention({.query = in.query,
                         .key = in.key,
                         .value = in.value,
                         .scale = step.scoring.ScaleFor(in.query.dims[3]),
                         .result_heads_inner = true,
                         .hidden = hidden,
                         .lengths = progress.seen});
}

Array AttendByMask(const ops::CachedAttention& step, const Op& op, const Operands& in, const Regime& regime) {
  ops::Attention attention = step.attention();
  if (!regime.has_left_window) attention.scoring.left_window = Scoring::kUnbounded;
  if (!regime.has_right_window) attention.scoring.right_window = Scoring::kUnbounded;
  if (!regime.has_left_window && !regime.has_empty_item && !op[kBias] && !op[kMask]) {
    attention.zeroes = ops::Attention::Zeroes::kNone;  // Every query sees the first key.
  }
  const AttentionOperands operands{.query = in.query,
                                   .key = Slice(in.key, 2, 0, regime.reach),
                                   .value = Slice(in.value, 2, 0, regime.reach),
                                   .bias = WithKeys(op[kBias], regime.reach),
                                   .mask = WithKeys(op[kMask], regime.reach),
                                   .starts = op[kStarts],
                                   .lengths = op[kLengths],
                                   .sinks = op[kSinks]};
  return Attention(attention, operands, /*wants_scores=*/false).result;
}

// Lets the program take the starts and lengths of the same regime, or of any reach if it reads the cache in place.
void AcceptUpdates(const Op& op, const Room& room, const Regime& regime, bool has_any_reach) {
  // Only the tensor of a constant is used again, as an update does not bring that.
  const auto source = [&](size_t input) { return std::pair(op.node().input(input), *op.known(input)); };
  op.builder().OnUpdate(
      [=, starts = source(kStarts), lengths = source(kLengths)](kit::Tensors tensors) -> Result<Extents> {
        const auto current = [&](const std::pair<ValueId, Tensor>& input) {
          return tensors[input.first].host_data != nullptr ? kit::HostTensor(tensors[input.first]) : input.second;
        };
        UF_ASSIGN_OR_RETURN(Progress progress, room.Measure(current(starts), current(lengths)));
        if (has_any_reach) progress.regime.reach = regime.reach;
        if (progress.regime != regime) return Unsupported("these lengths need other calls");
        return progress.seen;
      });
}

}  // namespace

Result<Array> LowerCachedAttention(const Op& op) {
  UF_ASSIGN_OR_RETURN(const auto step, ops::Parse<ops::CachedAttention>(op.node()));
  const Operands fresh = NewTokens(step, op);
  const Room room = RoomOf(step, op, fresh.key.dims[2]);
  UF_ASSIGN_OR_RETURN(const Progress progress, room.Measure(*op.known(kStarts), *op.known(kLengths)));
  const Operands in{.query = fresh.query,
                    .key = Append(op[kPastKey], fresh.key, op[kStarts], 2, room.capacity),
                    .value = Append(op[kPastValue], fresh.value, op[kStarts], 2, room.capacity)};
  op.Set(kPresentKey, in.key);
  op.Set(kPresentValue, in.value);
  if (!op.wants(kResult) || CountOf(op.dims(kResult)) == 0 || room.capacity == 0) {
    return op.wants(kResult) ? Full(op.builder(), in.query.dtype, op.dims(kResult), 0) : Array{};
  }
  const Array fused = AttendByLengths(step, op, in, progress);
  AcceptUpdates(op, room, progress.regime, /*has_any_reach=*/fused && fused.dtype == in.key.dtype);
  return SwapAxes(fused ? fused : AttendByMask(step, op, in, progress.regime), 1, 2);
}

}  // namespace upflow::ascend
