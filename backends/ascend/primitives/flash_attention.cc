#include "backends/ascend/primitives/flash_attention.h"

#include <cstdint>
#include <limits>
#include <vector>

#include "backends/ascend/cann/aclnn_transformer.h"
#include "backends/ascend/primitives/movement.h"
#include "backends/ascend/primitives/types.h"
#include "backends/ascend/program/builder.h"

namespace upflow::ascend {
namespace {

enum class Variant : uint8_t { kPrompt, kIncremental, kInferV2, kInferV5 };

Variant VariantFor(const Array& query) {
  const Series series = query.builder->chip().series;
  if (series == Series::k950) return Variant::kInferV5;
  if (query.dims[2] > 1) return Variant::kPrompt;
  return series == Series::k310P ? Variant::kIncremental : Variant::kInferV2;
}

AclnnFunction FunctionOf(Variant variant) {
  if (variant == Variant::kPrompt) return UF_ACLNN(PromptFlashAttentionV3);
  if (variant == Variant::kIncremental) return UF_ACLNN(IncreFlashAttentionV4);
  return variant == Variant::kInferV2 ? UF_ACLNN(FusedInferAttentionScoreV2) : UF_ACLNN(FusedInferAttentionScoreV5);
}

// Whether [B, S, H, D] takes less copying than [B, H, S, D].
bool PrefersHeadsInner(const FlashOperands& in) {
  if (in.query.builder->chip().series == Series::k310P) return false;
  int64_t saved = 0;
  for (const Array* x : {&in.query, &in.key, &in.value}) {
    saved += x->count() * (int{SwapAxes(*x, 1, 2).is_contiguous()} - int{x->is_contiguous()});
  }
  return saved > 0;
}

// The value of innerPrecise.
int64_t Mode(const FlashOperands& in) {
  constexpr int64_t kHighPrecision = 0;
  constexpr int64_t kOnlyModeOf310P = 1;
  constexpr int64_t kHighPrecisionWithEmptyRows = 2;
  if (in.query.builder->chip().series == Series::k310P) return kOnlyModeOf310P;
  return in.hidden && in.query.dims[2] > 1 ? kHighPrecisionWithEmptyRows : kHighPrecision;
}

}  // namespace

bool HasFlashAttention(const Array& query, const Array& key, const Array& value, bool is_masked) {
  const Builder& builder = *query.builder;
  const Series series = builder.chip().series;
  if (builder.compiles() || !builder.Has(FunctionOf(VariantFor(query))) || !Contains(kF16 | kBf16, query.dtype) ||
      key.dims != value.dims || key.dims[0] != query.dims[0] || key.count() == 0) {
    return false;
  }
  const int64_t group = query.dims[1] / key.dims[1];
  const int64_t head_size = query.dims[3];
  if (query.dims[1] > 256 || group > 64 || head_size > 512 || head_size % 16 != 0) return false;
  if (series != Series::k310P) return series == Series::kA2 || series == Series::k950;
  return !is_masked && (group == 1 || (query.dims[2] == 1 && group <= 32 && head_size <= 128));
}

Array FlashAttention(const FlashOperands& in) {
  constexpr int64_t kAllTokens = std::numeric_limits<int32_t>::max();  // Anything less would add a causal mask.
  constexpr int64_t kDenseMask = 0;
  constexpr int64_t kUnused = 0;
  Builder& builder = *in.query.builder;
  const Variant variant = VariantFor(in.query);
  const int64_t heads = in.query.dims[1];
  const int64_t queries = in.query.dims[2];
  const bool reads_heads_inner = PrefersHeadsInner(in);
  const bool transposes =
      !reads_heads_inner && in.result_heads_inner && queries > 1 && builder.chip().series != Series::k310P;
  const char* layout = reads_heads_inner ? "BSND" : transposes ? "BNSD_BSND" : "BNSD";
  const auto operand = [&](const Array& x) { return Contiguous(reads_heads_inner ? SwapAxes(x, 1, 2) : x); };
  const auto result = [&](const Array& x) { return reads_heads_inner || transposes ? SwapAxes(x, 1, 2) : x; };
  const auto over_scores = [&](const Array& x, int64_t of_heads) {
    if (!x) return x;
    const int64_t items = queries == 1 ? in.query.dims[0] : WithRank(x, 4).dims[0];
    return Contiguous(Expand(x, {items, of_heads, queries, in.key.dims[2]}));
  };

  std::vector<AclnnArgument> arguments = {operand(in.query)};
  const auto add = [&](std::initializer_list<AclnnArgument> more) { arguments.insert(arguments.end(), more); };
  const auto add_nulls = [&](size_t count) { arguments.resize(arguments.size() + count, Array{}); };
  for (const Array& x : {operand(in.key), operand(in.value)}) {
    add({variant == Variant::kPrompt ? AclnnArgument(x) : AclnnArgument(std::vector{x})});
  }
  add({over_scores(in.shift, heads), over_scores(in.hidden, 1)});
  if (variant != Variant::kIncremental) add_nulls(1);  // The lengths of the queries.
  CallTraits traits;
  if (!in.lengths.empty()) traits.updated_argument = arguments.size();
  add({in.lengths.empty() ? AclnnArgument(Array{}) : AclnnArgument(in.lengths)});
  // What follows is for quantised, paged and padded caches.
  constexpr size_t kUnusedTensors[] = {5, 9, 17, 24};
  add_nulls(kUnusedTensors[static_cast<size_t>(variant)]);
  add({heads, in.scale});
  if (variant == Variant::kIncremental) {
    add({layout, in.key.dims[1], kUnused, Mode(in)});
  } else {
    add({kAllTokens, kAllTokens, layout, in.key.dims[1], kDenseMask, Mode(in)});
  }
  const bool is_infer = variant == Variant::kInferV2 || variant == Variant::kInferV5;
  if (is_infer) arguments.resize(arguments.size() + (variant == Variant::kInferV2 ? 5 : 7), kUnused);
  const Array y = builder.Temporary(in.query.dtype, result(in.query).dims);
  add({Out{y}});
  if (is_infer) add_nulls(1);
  builder.Call(FunctionOf(variant), std::move(arguments), traits);
  return result(y);
}

}  // namespace upflow::ascend
