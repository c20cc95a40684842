#include "graph/ops/attention/cached_attention.h"

#include <algorithm>
#include <optional>
#include <tuple>

#include "graph/ops/attention/heads.h"
#include "graph/ops/attention/rotary.h"

namespace upflow::ops {
namespace {

using enum CachedAttention::Input;

Status CheckTypesAndRanks(const InferContext& context) {
  for (const size_t input : {kPastKey, kPastValue, kStarts, kLengths}) {
    if (!context.has_input(input)) return InvalidModel("input {} is missing, but is required", input);
  }
  if (context.has_input(kKey) != context.has_input(kValue)) return InvalidModel("key and value must be given together");
  if (context.has_input(kCos) != context.has_input(kSin)) return InvalidModel("cos and sin must be given together");
  UF_RETURN_IF_ERROR(
      RequireSameDType(context, {kQuery, kKey, kValue, kPastKey, kPastValue, kBias, kSinks, kCos, kSin}, kFloats));
  UF_RETURN_IF_ERROR(RequireDType(context, kMask, kBools));
  for (const size_t input : {kStarts, kLengths, kCapacity, kPositions}) {
    UF_RETURN_IF_ERROR(RequireDType(context, input, kIndices));
  }
  for (const size_t input : {kQuery, kKey, kValue, kPastKey, kPastValue})
    UF_RETURN_IF_ERROR(RequireRank(context, input, 4));
  for (const size_t input : {kStarts, kLengths}) UF_RETURN_IF_ERROR(RequireRank(context, input, 1));
  for (const size_t input : {kCos, kSin, kPositions}) UF_RETURN_IF_ERROR(RequireRank(context, input, 2));
  for (const size_t input : {kBias, kMask}) UF_RETURN_IF_ERROR(RequireRank(context, input, 1, 4));
  return RequireScalar(context, kCapacity);
}

// Gives the size of a head of values.
Result<Dim> CheckNewTokens(const InferContext& context, int64_t key_heads) {
  const Type& query = context.input(kQuery);
  if (!context.has_input(kKey)) return query[3];
  const Dim& tokens = context.input(kKey)[1];
  if (tokens.is_static() && query[1].is_static() && tokens != 0 && tokens != query[1]) {
    return InvalidModel("there are {} new keys, but must be as many as the {} queries, or none", tokens, query[1]);
  }
  const Dim& size = context.input(kValue)[3];
  UF_RETURN_IF_ERROR(RequireShape(context, kKey, {query[0], tokens, key_heads, query[3]}));
  UF_RETURN_IF_ERROR(RequireShape(context, kValue, {query[0], tokens, key_heads, size}));
  return size;
}

Status CheckRotation(const InferContext& context) {
  if (!context.has_input(kCos)) return Ok();
  const Type& query = context.input(kQuery);
  UF_RETURN_IF_ERROR(RequireShape(context, kSin, *context.input(kCos).shape));
  UF_RETURN_IF_ERROR(RequireShape(context, kPositions, {query[0], query[1]}));
  return RequireRotatable(2 * context.input(kCos)[1], query[3]);
}

constexpr Update kUpdates[] = {{CachedAttention::kPresentKey, kPastKey}, {CachedAttention::kPresentValue, kPastValue}};
constexpr OpDef kOps[] = {Define<CachedAttention>({.name = "CachedAttention",
                                                   .domain = kUpflowDomain,
                                                   .max_inputs = kPositions + 1,
                                                   .max_outputs = 3,
                                                   .value_inputs = Inputs(kCapacity),
                                                   .updates = kUpdates})};
const Registration kRegistration(kOps);

}  // namespace

Result<CachedAttention> CachedAttention::Parse(AttributeReader& read) {
  return CachedAttention{
      .scoring = Scoring::Parse(read), .key_heads = read.Count("key_heads"), .interleaved = read.Flag("interleaved")};
}

Attention CachedAttention::attention() const {
  return {.scoring = scoring,
          .query_heads_inner = true,
          .result_heads_inner = true,
          .zeroes = Attention::Zeroes::kEmptyRows};
}

std::vector<Expr> CachedAttention::Write(Builder& b, const Operands& operands) const {
  const auto& [query, key, value, past_key, past_value, starts, lengths, capacity, bias, mask, sinks, cos, sin,
               positions] = operands;
  Attributes attributes = scoring.ToAttributes();
  attributes.Set("key_heads", key_heads).Set("interleaved", int64_t{interleaved});
  return b.OpWithOutputs(
      "upflow.CachedAttention",
      {query, key, value, past_key, past_value, starts, lengths, capacity, bias, mask, sinks, cos, sin, positions}, 3,
      attributes.entries());
}

Result<Types> CachedAttention::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(CheckTypesAndRanks(context));
  const DType dtype = context.input(kQuery).dtype;
  if (!AllRanked(context)) return Types(3, {.dtype = dtype});

  const Type& query = context.input(kQuery);
  const Dim heads = context.has_input(kKey) ? query[2] : query[2] - 2 * key_heads;
  UF_RETURN_IF_ERROR(RequireGroups(heads, key_heads, "key"));
  UF_ASSIGN_OR_RETURN(const Dim value_size, CheckNewTokens(context, key_heads));
  Dim capacity = context.input(kPastKey)[2];
  UF_RETURN_IF_ERROR(RequireShape(context, kPastKey, {query[0], key_heads, capacity, query[3]}));
  UF_RETURN_IF_ERROR(RequireShape(context, kPastValue, {query[0], key_heads, capacity, value_size}));
  UF_RETURN_IF_ERROR(RequireShape(context, kStarts, {query[0]}));
  UF_RETURN_IF_ERROR(RequireShape(context, kLengths, {query[0]}));
  UF_RETURN_IF_ERROR(RequireList(context, kSinks, heads, "the list of sinks"));
  UF_RETURN_IF_ERROR(CheckRotation(context));
  for (const Input input : {kBias, kMask}) {
    if (!context.has_input(input)) continue;
    const Shape& shape = *context.input(input).shape;
    UF_RETURN_IF_ERROR(RequireBroadcastsTo(shape, {query[0], heads, query[1], shape.back()},
                                           input == kBias ? "the bias" : "the mask"));
  }
  if (context.has_input(kCapacity)) {
    const std::optional<Shape> least = context.Contents(kCapacity);
    capacity = least ? Max(capacity, least->front()) : context.new_symbol();
  }
  return Types{{.dtype = dtype, .shape = Shape{query[0], query[1], heads, value_size}},
               {.dtype = dtype, .shape = Shape{query[0], key_heads, capacity, query[3]}},
               {.dtype = dtype, .shape = Shape{query[0], key_heads, capacity, value_size}}};
}

// As if the cache were full: only the launch knows how much of it is valid.
double CachedAttention::Flops(const Work& work) const {
  if (work.output.empty()) return 0;
  const int64_t keys = std::max(work.inputs[kPastKey][2], work.output[1]);
  return 2 * Work::Count(work.output.first(3)) * keys * (work.inputs[kQuery].back() + work.output.back());
}

CachedAttention::Operands CachedAttention::Rotated(Builder& b, Operands operands) const {
  if (!operands.key) {
    const std::vector<Expr> parts = UnpackHeads(b, operands.query, key_heads);
    std::tie(operands.query, operands.key, operands.value) = std::tie(parts[0], parts[1], parts[2]);
  }
  for (Expr* x : {&operands.query, &operands.key}) {
    if (!operands.cos) break;
    const Expr positions = operands.positions ? b.Slice(operands.positions, 1, b.Ints({0}), b.Extent(*x, 1))
                                              : PositionsFrom(b, operands.starts, *x);
    const auto rows = [&](Expr table) { return b.Op("Unsqueeze", {b.Op("Gather", {table, positions}), b.Ints({2})}); };
    *x = Rotary{.interleaved = interleaved}.Write(b, *x, rows(operands.cos), rows(operands.sin));
  }
  operands.cos = operands.sin = operands.positions = {};
  return operands;
}

void CachedAttention::Decompose(Builder& b) const {
  const Expr starts = b.Input(kStarts);
  const Operands fresh = Rotated(b, {.query = b.Input(kQuery),
                                     .key = b.Input(kKey),
                                     .value = b.Input(kValue),
                                     .starts = starts,
                                     .cos = b.Input(kCos),
                                     .sin = b.Input(kSin),
                                     .positions = b.Input(kPositions)});

  Expr capacity = b.Extent(b.Input(kPastKey), 2);
  if (b.has_input(kCapacity))
    capacity = b.Op("Max", {capacity, b.Reshape(b.Cast(b.Input(kCapacity), DType::kInt64), {1})});
  const auto updated = [&](Input past, Expr tokens) {
    return b.Op("TensorScatter", {Resized(b, b.Input(past), 2, capacity), SwapHeadsAndTokens(b, tokens), starts});
  };
  const Expr key = updated(kPastKey, fresh.key);
  const Expr value = updated(kPastValue, fresh.value);
  b.Output(kPresentKey, key);
  b.Output(kPresentValue, value);
  b.Output(kResult, attention().Write(b, {.query = fresh.query,
                                          .key = key,
                                          .value = value,
                                          .bias = Resized(b, b.Input(kBias), -1, b.Extent(key, 2)),
                                          .mask = Resized(b, b.Input(kMask), -1, b.Extent(key, 2)),
                                          .starts = starts,
                                          .lengths = b.Input(kLengths),
                                          .sinks = b.Input(kSinks)})[0]);
}

std::vector<Expr> UnpackHeads(Builder& b, Expr packed, int64_t key_heads) {
  const auto part = [&](int64_t begin, int64_t end) { return b.Slice(packed, 2, b.Ints({begin}), b.Ints({end})); };
  return {part(0, -2 * key_heads), part(-2 * key_heads, -key_heads), part(-key_heads, INT64_MAX)};
}

}  // namespace upflow::ops
