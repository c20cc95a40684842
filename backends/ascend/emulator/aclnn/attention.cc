// Fused attention and rotary embedding.

#include <algorithm>
#include <cmath>

#include "backends/ascend/cann/aclnn_transformer.h"
#include "backends/ascend/emulator/aclnn/operator.h"
#include "backends/ascend/emulator/math/cube.h"
#include "backends/ascend/emulator/math/movement.h"
#include "backends/ascend/emulator/math/reduce.h"

namespace upflow::emulator {
namespace {

constexpr int64_t kCompressedMaskSide = 2048;

struct Attention {
  Value query, key, value, shift, mask;
  Dims query_lengths, key_lengths;
  int64_t heads;
  double scale;
  int64_t tokens_before, tokens_after;
  std::string_view layout;
  int64_t key_heads;  // 0 means as many as `heads`.
  int64_t sparse_mode;
  int64_t inner_precise;
};

// To [batch, heads, length, head size].
Value SplitHeads(const Value& x, std::string_view layout, int64_t heads) {
  UF_EMU_REQUIRE(x.rank() == (layout == "BSH" ? 3 : 4), "{} is not {}", x, layout);
  Value split = layout == "BSH" ? Reshape(x, {x.dim(0), x.dim(1), heads, x.dim(2) / heads}) : x;
  if (!layout.starts_with("BNSD")) split = MoveAxis(split, 2, 1);
  UF_RETURN_IF_ERROR(split.status());
  UF_EMU_REQUIRE(split.dim(1) == heads && split.dim(3) <= 512, "{} needs {} heads of size 512 at most", x, heads);
  return split;
}

Value MergeHeads(const Value& x, std::string_view layout) {
  if (layout == "BNSD") return x;
  const Value merged = MoveAxis(x, 1, 2);
  return layout == "BSH" ? Reshape(merged, {x.dim(0), x.dim(2), x.dim(1) * x.dim(3)}) : merged;
}

// One length per batch, shaped to broadcast over the scores.
Value Lengths(const Dims& given, int64_t batches, int64_t full) {
  if (given.empty()) return Whole(full);
  UF_EMU_REQUIRE((given.size() == 1 || std::ssize(given) >= batches) && std::ranges::min(given) >= 0 &&
                     std::ranges::max(given) <= full,
                 "the lengths {} must be one, or one per batch, each 0 to {}", Show(given), full);
  Cells cells;
  for (const int64_t length : Part(given, 0, batches)) cells.push_back({.whole = length});
  return Value::Constant(ACL_INT64, {std::ssize(cells), 1, 1, 1}, cells);
}

// The corner of a mask or a shift that the scores use; either may be larger.
Value Corner(const Value& x, int64_t rows, int64_t columns) {
  UF_EMU_REQUIRE(x.dim(-2) >= rows && x.dim(-1) >= columns, "{} is smaller than {} by {}", x, rows, columns);
  return Slice(Slice(x, -2, 0, rows), -1, 0, columns);
}

Value Either(const Value& a, const Value& b) { return Apply(Binary::kBitOr, a, b); }

// True where a query may not see a key.
Value Hidden(const Attention& call, int64_t batches, int64_t rows, int64_t columns) {
  const Value row = OnAxis(Iota(rows), 0, 2);
  const Value column = Iota(columns);
  const Value query_lengths = Lengths(call.query_lengths, batches, rows);
  const Value key_lengths = Lengths(call.key_lengths, batches, columns);
  Value hidden = Compare(kGreater | kEqual, column, key_lengths);
  UF_EMU_REQUIRE(call.sparse_mode >= 0 && call.sparse_mode <= 4, "sparseMode is {}, but must be 0 to 4",
                 call.sparse_mode);
  if (!call.mask) {
    UF_EMU_REQUIRE(call.sparse_mode == 0, "sparseMode {} needs a mask", call.sparse_mode);
    return hidden;
  }
  UF_RETURN_IF_ERROR(RequireType("attenMask", call.mask, "bool i8 u8"));
  UF_RETURN_IF_ERROR(RequireRank("attenMask", call.mask, 2, 4));
  const auto outside_band = [&](const Value& distance, int64_t before, int64_t after) {
    return Either(Compare(kLess, distance, Negate(Whole(before))), Compare(kGreater, distance, Whole(after)));
  };
  if (call.sparse_mode >= 2 && rows > 1) {
    UF_EMU_REQUIRE(
        call.mask.dim(-1) == kCompressedMaskSide && call.mask.count() == kCompressedMaskSide * kCompressedMaskSide,
        "attenMask is {}, but sparseMode {} needs 2048 by 2048", call.mask, call.sparse_mode);
    const Value distance = call.sparse_mode == 2 ? column - row : column - row - (key_lengths - query_lengths);
    return Either(hidden, call.sparse_mode == 4 ? outside_band(distance, call.tokens_before, call.tokens_after)
                                                : Compare(kGreater, distance, Whole(0)));
  }
  UF_EMU_REQUIRE(call.mask.rank() < 4 || call.mask.dim(1) == 1, "attenMask is {}, but cannot differ between heads",
                 call.mask);
  // A mask of rank 2 is [rows, columns] in prefill, and [batch, columns] in decoding.
  const int64_t mask_batches = call.mask.rank() > 2 || rows == 1 ? call.mask.dim(0) : 1;
  const int64_t mask_rows = call.mask.rank() == 2 && rows == 1 ? 1 : call.mask.dim(-2);
  UF_EMU_REQUIRE(mask_batches == 1 || mask_batches == batches, "attenMask is {}, but the batch is {}", call.mask,
                 batches);
  hidden = Either(
      hidden,
      Cast(Corner(Reshape(call.mask, {mask_batches, 1, mask_rows, call.mask.dim(-1)}), rows, columns), ACL_BOOL));
  return call.sparse_mode == 0 && rows > 1
             ? Either(hidden, outside_band(column - row, call.tokens_before, call.tokens_after))
             : hidden;
}

Value Attend(const Attention& call) {
  UF_EMU_REQUIRE(call.layout == "BSH" || call.layout == "BSND" || call.layout == "BNSD" || call.layout == "BNSD_BSND",
                 "inputLayout is {}, not BSH, BSND, BNSD or BNSD_BSND", call.layout);
  const int64_t key_heads = call.key_heads == 0 ? call.heads : call.key_heads;
  UF_EMU_REQUIRE(call.heads > 0 && call.heads <= 256 && key_heads > 0 && call.heads % key_heads == 0,
                 "{} heads cannot share {} key heads, or are over 256", call.heads, key_heads);
  UF_EMU_REQUIRE(call.inner_precise >= 0 && call.inner_precise <= 3, "innerPrecise must be 0 to 3");
  UF_RETURN_IF_ERROR(RequireLike("value", call.value, call.query.type(), call.key.dims()));
  const Value query = SplitHeads(call.query, call.layout, call.heads);
  Dims shared_head;
  for (int64_t head = 0; head < call.heads; ++head) shared_head.push_back(head / (call.heads / key_heads));
  const Value key = Take(SplitHeads(call.key, call.layout, key_heads), 1, shared_head);
  const Value value = Take(SplitHeads(call.value, call.layout, key_heads), 1, shared_head);
  UF_RETURN_IF_ERROR(Check({query, key, value}));
  const int64_t batches = query.dim(0);
  const int64_t rows = query.dim(2);
  const int64_t columns = key.dim(2);
  UF_EMU_REQUIRE(key.dim(0) == batches && columns > 0, "key {} does not fit query {}", call.key, call.query);

  Value scores = Scale(MatMul(query, Transpose(key)), call.scale);
  if (call.shift) {
    UF_EMU_REQUIRE(call.shift.type() == query.type() && call.shift.rank() == 4 && call.shift.dim(1) == call.heads &&
                       (call.shift.dim(0) == 1 || call.shift.dim(0) == batches),
                   "pseShift is {}, but must be [batch or 1, heads, rows, columns] in the type of query", call.shift);
    scores = scores + Corner(call.shift, rows, columns);
  }
  // Masking adds a large finite number, so a row that sees nothing averages everything, unless it is corrected.
  const Value hidden = Hidden(call, batches, rows, columns);
  const Value weights = Softmax(Select(hidden, Beside(scores, Real(-0x1p100)), scores), {-1});
  Value is_void = Compare(kGreater | kEqual, OnAxis(Iota(rows), 0, 2), Lengths(call.query_lengths, batches, rows));
  if (call.inner_precise >= 2 || rows == 1) is_void = Either(is_void, Reduce(Binary::kMultiply, hidden, {-1}, true));
  return MergeHeads(Select(is_void, Beside(query, Real(0)), MatMul(Cast(weights, query.type()), value)), call.layout);
}

Status RequireAbsent(std::initializer_list<Value> tensors) {
  const bool all_absent = std::ranges::none_of(tensors, [](const Value& tensor) { return static_cast<bool>(tensor); });
  return all_absent ? Ok() : Unsupported("the emulator has no quantised, paged, padded or shared-prefix attention");
}

UF_ACLNN(aclnnPromptFlashAttentionV3, "f16 bf16",
         [](DenseIn query, DenseIn key, DenseIn value, OptionalDenseIn shift, OptionalDenseIn mask,
            OptionalInts query_lengths, OptionalInts key_lengths, OptionalIn q1, OptionalIn q2, OptionalIn q3,
            OptionalIn q4, OptionalIn q5, int64_t heads, double scale, int64_t before, int64_t after, Text layout,
            int64_t key_heads, int64_t sparse_mode, int64_t inner_precise, DenseOut out) {
           UF_RETURN_IF_ERROR(RequireAbsent({q1, q2, q3, q4, q5}));
           return out.Is(Attend({query, key, value, shift, mask, query_lengths, key_lengths, heads, scale, before,
                                 after, layout, key_heads, sparse_mode, inner_precise}));
         });

UF_ACLNN(aclnnFusedInferAttentionScoreV2, "f16 bf16",
         [](DenseIn query, DenseInList keys, DenseInList values, OptionalDenseIn shift, OptionalDenseIn mask,
            OptionalInts query_lengths, OptionalInts key_lengths, OptionalIn q1, OptionalIn q2, OptionalIn q3,
            OptionalIn q4, OptionalIn q5, OptionalIn q6, OptionalIn q7, OptionalIn block_table,
            OptionalIn query_padding, OptionalIn key_padding, OptionalIn q8, OptionalIn q9, OptionalIn q10,
            OptionalIn q11, OptionalIn key_prefix, OptionalIn value_prefix, OptionalInts /*prefix_length*/,
            int64_t heads, double scale, int64_t before, int64_t after, Text layout, int64_t key_heads,
            int64_t sparse_mode, int64_t inner_precise, int64_t /*block_size*/, int64_t /*antiquant_mode*/,
            bool wants_lse, int64_t /*key_antiquant_mode*/, int64_t /*value_antiquant_mode*/, DenseOut out,
            OptionalOut /*lse*/) {
           UF_RETURN_IF_ERROR(RequireAbsent({q1, q2, q3, q4, q5, q6, q7, q8, q9, q10, q11, block_table, query_padding,
                                             key_padding, key_prefix, value_prefix}));
           if (wants_lse || keys.size() != 1 || values.size() != 1)
             return Unsupported("the emulator takes lists of one tensor, and has no softmaxLse");
           return out.Is(Attend({query, keys[0], values[0], shift, mask, query_lengths, key_lengths, heads, scale,
                                 before, after, layout, key_heads, sparse_mode, inner_precise}));
         });

UF_ACLNN(aclnnRotaryPositionEmbedding, kCubeFloats, [](In x, In cos, In sin, int64_t mode, Out out) {
  const int64_t size = x.dim(-1);
  UF_EMU_REQUIRE(x.rank() == 4 && size % 2 == 0 && size < 896,
                 "x is {}, but needs rank 4 and an even head size below 896", Show(x.dims()));
  UF_EMU_REQUIRE(mode == 0 || mode == 1, "mode is {}, but must be 0 or 1", mode);
  UF_RETURN_IF_ERROR(RequireLike("cos", cos, x.type(), {cos.dim(0), cos.dim(1), cos.dim(2), size}));
  UF_RETURN_IF_ERROR(RequireLike("sin", sin, x.type(), cos.dims()));
  const int64_t axis = mode == 0 ? -2 : -1;
  const Value pairs = Reshape(x, Join(Part(x.dims(), 0, 3), mode == 0 ? Dims{2, size / 2} : Dims{size / 2, 2}));
  const Value turned = Concat({Negate(Slice(pairs, axis, 1, 2)), Slice(pairs, axis, 0, 1)}, axis);
  return out.Is(x * cos + Reshape(turned, x.dims()) * sin);
});

}  // namespace
}  // namespace upflow::emulator
