// Fused attention, rotary embedding, SwiGLU, and the update of a cache.

#include <algorithm>
#include <cmath>

#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/cann/aclnn_transformer.h"
#include "backends/ascend/emulator/aclnn/operator.h"
#include "backends/ascend/emulator/chip.h"
#include "backends/ascend/emulator/math/cube.h"
#include "backends/ascend/emulator/math/movement.h"
#include "backends/ascend/emulator/math/reduce.h"

namespace upflow::emulator {
namespace {

constexpr int64_t kCompressedMaskSide = 2048;
constexpr int64_t kShortestKeyBlock = 128;  // Of any tiling.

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
  UF_EMU_REQUIRE(mask_batches == batches || (mask_batches == 1 && rows > 1), "attenMask is {}, but the batch is {}",
                 call.mask, batches);
  hidden = Either(
      hidden,
      Cast(Corner(Reshape(call.mask, {mask_batches, 1, mask_rows, call.mask.dim(-1)}), rows, columns), ACL_BOOL));
  return call.sparse_mode == 0 && rows > 1
             ? Either(hidden, outside_band(column - row, call.tokens_before, call.tokens_after))
             : hidden;
}

Status CheckLimitsOf310P(const Attention& call, const Value& query, int64_t group, int64_t columns) {
  const int64_t rows = query.dim(2);
  UF_EMU_REQUIRE(!call.shift && call.sparse_mode == 0 && call.inner_precise == 1 && call.layout != "BNSD_BSND",
                 "the 310P takes no pseShift, sparseMode or BNSD_BSND, and needs innerPrecise 1");
  UF_EMU_REQUIRE(query.dim(0) <= (rows == 1 ? 256 : 128) && std::max(rows, columns) <= 65536,
                 "the batch of {} or its {} keys are too many for the 310P", query, columns);
  UF_EMU_REQUIRE(group == 1 || (rows == 1 && call.layout == "BNSD" && group <= 32 && query.dim(3) <= 128),
                 "on the 310P heads share keys only for one query in BNSD, at most 32 of size 128");
  UF_EMU_REQUIRE(!call.mask || rows == 1 || (rows == columns && rows % 128 == 0),
                 "on the 310P a mask needs as many queries as keys, in multiples of 128");
  return Ok();
}

Status CheckLimits(const Attention& call, const Value& query, int64_t group, int64_t columns) {
  UF_EMU_REQUIRE(group <= 64, "{} heads share one of keys, but at most 64 may", group);
  UF_EMU_REQUIRE(query.dim(3) % 16 == 0, "the head size is {}, but must be a multiple of 16", query.dim(3));
  UF_EMU_REQUIRE(query.dim(2) > 1 || (call.inner_precise <= 1 && call.layout != "BNSD_BSND"),
                 "one query takes neither BNSD_BSND nor an innerPrecise above 1");
  return ChipIs(k310P) ? CheckLimitsOf310P(call, query, group, columns) : Ok();
}

// The kernel keeps a running maximum over blocks of keys. If the first has only -inf, it subtracts that from itself.
Value SpoiltRows(const Value& shift, const Value& hidden) {
  const Value first_block = Slice(Select(hidden, Beside(shift, Real(0)), shift), -1, 0, kShortestKeyBlock);
  return Compare(kEqual, Reduce(Binary::kMax, first_block, {-1}, true), Real(-HUGE_VAL));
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
  const Value all_keys = SplitHeads(call.key, call.layout, key_heads);
  UF_RETURN_IF_ERROR(Check({query, all_keys}));
  const int64_t batches = query.dim(0);
  const int64_t rows = query.dim(2);
  const int64_t capacity = all_keys.dim(2);
  UF_EMU_REQUIRE(all_keys.dim(0) == batches && capacity > 0, "key {} does not fit query {}", call.key, call.query);
  UF_RETURN_IF_ERROR(CheckLimits(call, query, call.heads / key_heads, capacity));

  // Nothing beyond an item's length is read.
  const Value key_lengths = Lengths(call.key_lengths, batches, capacity);
  UF_RETURN_IF_ERROR(key_lengths.status());
  const int64_t columns =
      call.key_lengths.empty() ? capacity : std::max<int64_t>(std::ranges::max(call.key_lengths), 1);
  const auto valid_part = [&](const Value& x) {
    const Value part = Take(Slice(SplitHeads(x, call.layout, key_heads), 2, 0, columns), 1, shared_head);
    return Select(Compare(kLess, OnAxis(Iota(columns), 0, 2), key_lengths), part, Beside(part, Real(0)));
  };
  const Value key = valid_part(call.key);
  const Value value = valid_part(call.value);

  const Value hidden = Slice(Hidden(call, batches, rows, capacity), -1, 0, columns);
  Value scores = Scale(MatMul(query, Transpose(key)), call.scale);
  if (call.shift) {
    UF_EMU_REQUIRE(call.shift.type() == query.type() && call.shift.rank() == 4 && call.shift.dim(1) == call.heads &&
                       (call.shift.dim(0) == 1 || call.shift.dim(0) == batches),
                   "pseShift is {}, but must be [batch or 1, heads, rows, columns] in the type of query", call.shift);
    const Value shift = Slice(Corner(call.shift, rows, capacity), -1, 0, columns);
    scores = Select(SpoiltRows(shift, hidden), Beside(scores, Real(NAN)), scores + shift);
  }
  // Masking adds a large finite number, so a row that sees nothing averages everything, unless it is corrected.
  const Value weights = Softmax(Select(hidden, Beside(scores, Real(-0x1p100)), scores), {-1});
  Value is_void = Compare(kGreater | kEqual, OnAxis(Iota(rows), 0, 2), Lengths(call.query_lengths, batches, rows));
  is_void = Either(is_void, Compare(kEqual, key_lengths, Whole(0)));
  if (call.inner_precise >= 2) is_void = Either(is_void, Reduce(Binary::kMultiply, hidden, {-1}, true));
  return MergeHeads(Select(is_void, Beside(query, Real(0)), MatMul(Cast(weights, query.type()), value)), call.layout);
}

Status RequireAbsent(std::initializer_list<Value> tensors) {
  const bool all_absent = std::ranges::none_of(tensors, [](const Value& tensor) { return static_cast<bool>(tensor); });
  return all_absent ? Ok() : Unsupported("the emulator has no quantised, paged, padded or shared-prefix attention");
}

Value Only(const std::vector<Value>& list) {
  if (list.size() != 1) return Unsupported("the emulator takes lists of one tensor");
  return list[0];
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
           if (wants_lse) return Unsupported("the emulator has no softmaxLse");
           return out.Is(Attend({query, Only(keys), Only(values), shift, mask, query_lengths, key_lengths, heads, scale,
                                 before, after, layout, key_heads, sparse_mode, inner_precise}));
         });

UF_ACLNN(aclnnFusedInferAttentionScoreV5, "f16 bf16",
         [](DenseIn query, DenseInList keys, DenseInList values, OptionalDenseIn shift, OptionalDenseIn mask,
            OptionalInts query_lengths, OptionalInts key_lengths, OptionalIn q1, OptionalIn q2, OptionalIn q3,
            OptionalIn q4, OptionalIn q5, OptionalIn q6, OptionalIn q7, OptionalIn block_table,
            OptionalIn query_padding, OptionalIn key_padding, OptionalIn q8, OptionalIn q9, OptionalIn q10,
            OptionalIn q11, OptionalIn key_prefix, OptionalIn value_prefix, OptionalInts /*prefix_length*/,
            OptionalIn query_rope, OptionalIn key_rope, OptionalIn q12, OptionalIn q13, OptionalIn sinks,
            OptionalInts /*query_start*/, OptionalInts /*key_start*/, int64_t heads, double scale, int64_t before,
            int64_t after, Text layout, int64_t key_heads, int64_t sparse_mode, int64_t inner_precise,
            int64_t /*block_size*/, int64_t /*antiquant_mode*/, bool wants_lse, int64_t /*key_antiquant_mode*/,
            int64_t /*value_antiquant_mode*/, int64_t /*query_quant_mode*/, int64_t shift_type, DenseOut out,
            OptionalOut /*lse*/) {
           UF_RETURN_IF_ERROR(RequireAbsent({q1, q2, q3, q4, q5, q6, q7, q8, q9, q10, q11, q12, q13, block_table,
                                             query_padding, key_padding, key_prefix, value_prefix}));
           if (wants_lse || query_rope || key_rope || sinks || shift_type != 0)
             return Unsupported("the emulator has no softmaxLse, rope, sinks or generated pseShift");
           return out.Is(Attend({query, Only(keys), Only(values), shift, mask, query_lengths, key_lengths, heads, scale,
                                 before, after, layout, key_heads, sparse_mode, inner_precise}));
         });

UF_ACLNN(aclnnIncreFlashAttentionV4, "f16 bf16",
         [](DenseIn query, DenseInList keys, DenseInList values, OptionalDenseIn shift, OptionalDenseIn mask,
            OptionalInts key_lengths, OptionalIn q1, OptionalIn q2, OptionalIn q3, OptionalIn q4, OptionalIn q5,
            OptionalIn q6, OptionalIn q7, OptionalIn block_table, OptionalIn key_padding, int64_t heads, double scale,
            Text layout, int64_t key_heads, int64_t /*block_size*/, int64_t inner_precise, DenseOut out) {
           UF_RETURN_IF_ERROR(RequireAbsent({q1, q2, q3, q4, q5, q6, q7, block_table, key_padding}));
           UF_EMU_REQUIRE(query.dim(layout == "BNSD" ? 2 : 1) == 1, "there must be one query");
           return out.Is(Attend({query,
                                 Only(keys),
                                 Only(values),
                                 shift,
                                 mask,
                                 {},
                                 key_lengths,
                                 heads,
                                 scale,
                                 0,
                                 0,
                                 layout,
                                 key_heads,
                                 0,
                                 inner_precise}));
         });

Value Rotate(const Value& x, const Value& cos, const Value& sin, bool interleaved) {
  const int64_t pairs = x.dim(-1) / 2;
  const int64_t axis = interleaved ? -1 : -2;
  const Value split = Reshape(x, Join(Part(x.dims(), 0, 3), interleaved ? Dims{pairs, 2} : Dims{2, pairs}));
  const Value turned = Concat({Negate(Slice(split, axis, 1, 2)), Slice(split, axis, 0, 1)}, axis);
  return x * cos + Reshape(turned, x.dims()) * sin;
}

// The A2 finds the layout from the shape of the tables. They run along the tokens, and may along the batch and heads.
bool SuitsTheA2(const Value& x, const Value& table, bool interleaved) {
  struct Axes {
    int64_t batch, tokens, heads;
  };
  for (const auto [batch, tokens, heads] : {Axes{0, 2, 1}, Axes{0, 1, 2}, Axes{1, 0, 2}}) {
    if (table.dim(tokens) != x.dim(tokens)) continue;
    const bool is_shared = table.dim(batch) == 1 && table.dim(heads) == 1;
    const bool fits =
        interleaved ? is_shared && x.dim(batch) * x.dim(heads) < 1000
                    : (is_shared || table.dim(batch) == x.dim(batch)) && std::max(x.dim(batch), x.dim(heads)) < 1000;
    if (fits) return true;
  }
  return false;
}

UF_ACLNN(aclnnRotaryPositionEmbedding, kCubeFloats, [](In x, In cos, In sin, int64_t mode, Out out) {
  const int64_t size = x.dim(-1);
  UF_EMU_REQUIRE(x.rank() == 4 && size % 2 == 0 && size < 896,
                 "x is {}, but needs rank 4 and an even head size below 896", Show(x.dims()));
  UF_EMU_REQUIRE(mode == 0 || mode == 1, "mode is {}, but must be 0 or 1", mode);
  UF_RETURN_IF_ERROR(RequireLike("cos", cos, x.type(), {cos.dim(0), cos.dim(1), cos.dim(2), size}));
  UF_RETURN_IF_ERROR(RequireLike("sin", sin, x.type(), cos.dims()));
  UF_EMU_REQUIRE(!ChipIs(kA2) || SuitsTheA2(x, cos, mode == 1), "the A2 cannot turn {} by tables of {} in mode {}",
                 Show(x.dims()), Show(cos.dims()), mode);
  return out.Is(Rotate(x, cos, sin, mode == 1));
});

UF_ACLNN(aclnnApplyRotaryPosEmb, kCubeFloats, [](InOut query, InOut key, In cos, In sin, int64_t layout) {
  constexpr int64_t kSize = 128;
  constexpr int64_t kUnifiedBuffer = 192 << 10;
  UF_EMU_REQUIRE(layout == 1 && query.count() > 0 && key.count() > 0, "it takes BSND tensors with elements");
  const auto with_heads = [&](int64_t heads) { return Dims{query.dim(0), query.dim(1), heads, kSize}; };
  UF_RETURN_IF_ERROR(RequireLike("query", query, query.type(), with_heads(query.dim(2))));
  UF_RETURN_IF_ERROR(RequireLike("key", key, query.type(), with_heads(key.dim(2))));
  UF_RETURN_IF_ERROR(RequireLike("cos", cos, query.type(), with_heads(1)));
  UF_RETURN_IF_ERROR(RequireLike("sin", sin, query.type(), with_heads(1)));
  const int64_t bytes = query.type() == ACL_FLOAT16 ? 2 : 4;
  UF_EMU_REQUIRE(((query.dim(2) + key.dim(2)) * 5 + 4) * kSize * bytes <= kUnifiedBuffer,
                 "the heads of one token do not fit the unified buffer");
  UF_RETURN_IF_ERROR(query.Is(Rotate(query, cos, sin, /*interleaved=*/false)));
  return key.Is(Rotate(key, cos, sin, /*interleaved=*/false));
});

UF_ACLNN(aclnnSwiGlu, kCubeFloats, [](DenseIn x, int64_t given_axis, DenseOut out) {
  UF_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(given_axis, x));
  const int64_t half = x.dim(axis) / 2;
  UF_EMU_REQUIRE(x.rank() > 0 && x.dim(axis) % 2 == 0, "axis {} of {} has no halves", axis, Show(x.dims()));
  const int64_t run = half * CountOf(Part(x.dims(), axis + 1, x.rank())) * SizeOf(x.type());
  UF_EMU_REQUIRE(!ChipIs(k310P) || (x.count() > 0 && run % 64 == 0), "the 310P needs halves in multiples of 64 bytes");
  const Value gate = Slice(x, axis, 0, half);
  return out.Is(gate * Sigmoid(gate) * Slice(x, axis, half, 2 * half));
});

// Only the form with one start for each item.
UF_ACLNN(aclnnInplaceScatterUpdate, kCubeFloats + "i8 i32", [](InOut data, In starts, In updates, int64_t given_axis) {
  UF_RETURN_IF_ERROR(RequireType("indices", starts, kIndices));
  UF_RETURN_IF_ERROR(RequireLike("indices", starts, starts.type(), {data.dim(0)}));
  UF_ASSIGN_OR_RETURN(const int64_t axis, ResolveAxis(given_axis, data));
  UF_EMU_REQUIRE(axis > 0 && data.count() > 0 && updates.count() > 0, "the axis is 0, or a tensor is empty");
  Dims dims = data.dims();
  dims[axis] = updates.dim(axis);
  UF_RETURN_IF_ERROR(RequireLike("updates", updates, data.type(), dims));
  const int64_t items = data.dim(0);
  const int64_t runs = CountOf(Part(dims, 1, axis));
  const int64_t row = CountOf(Part(dims, axis + 1, data.rank()));
  const int64_t count = dims[axis];
  const int64_t capacity = data.dim(axis);
  return data.Is(
      Compute(data.type(), data.dims(), {data, starts, updates}, Value::kMovesData, [=](Operands in, Cell* out) {
        in[0].Read(0, items * runs * capacity * row, out);
        const Cells firsts = in[1].ReadAll();
        for (int64_t run = 0; run < items * runs; ++run) {
          const int64_t first = firsts[run / runs].whole;
          UF_EMU_REQUIRE(first >= 0 && first <= capacity - count, "{} rows from {} do not fit in {}", count, first,
                         capacity);
          in[2].Read(run * count * row, count * row, out + (run * capacity + first) * row);
        }
        return Ok();
      }));
});

}  // namespace
}  // namespace upflow::emulator
