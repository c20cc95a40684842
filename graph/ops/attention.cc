#include "graph/ops/attention.h"

#include <utility>

#include "graph/ops/families.h"
#include "graph/ops/rule.h"

namespace upflow::ops {

Result<ScaledDotProductAttention> ScaledDotProductAttention::Parse(const Attributes& attributes) {
  UF_ASSIGN_OR_RETURN(const float scale, attributes.Float("scale"));
  UF_ASSIGN_OR_RETURN(const bool nan_to_zero, attributes.Flag("nan_to_zero", false));
  UF_ASSIGN_OR_RETURN(std::vector<int64_t> inner, attributes.Ints("heads_inner"));
  if (inner.empty()) inner.resize(4);
  if (inner.size() != 4) return InvalidModel("heads_inner has {} flags, but needs 4", inner.size());
  return ScaledDotProductAttention{scale, inner[0] != 0, inner[1] != 0, inner[2] != 0, inner[3] != 0, nan_to_zero};
}

namespace {

Shape SwappedIf(bool heads_inner, Shape shape) {
  if (heads_inner) std::swap(shape[1], shape[2]);
  return shape;
}

Result<Types> InferAttention(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(const auto op, ScaledDotProductAttention::Parse(context.attributes()));
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kFloats));
  for (size_t input = 0; input < 3; ++input) UF_RETURN_IF_ERROR(RequireRank(context, input, 4));
  const DType dtype = context.input(0).dtype;
  if (!AllRanked(context)) return Single(dtype);

  const Shape query = SwappedIf(op.query_heads_inner, *context.input(0).shape);
  const Shape key = SwappedIf(op.key_heads_inner, *context.input(1).shape);
  const Shape value = SwappedIf(op.value_heads_inner, *context.input(2).shape);
  UF_ASSIGN_OR_RETURN(Shape batch, BroadcastShapes({query[0]}, {key[0]}));
  UF_ASSIGN_OR_RETURN(batch, BroadcastShapes(batch, {value[0]}));
  UF_ASSIGN_OR_RETURN(Dim heads, context.Unify(query[1], key[1], "the heads of query and key"));
  UF_ASSIGN_OR_RETURN(heads, context.Unify(heads, value[1], "the heads of query and value"));
  UF_ASSIGN_OR_RETURN(const Dim keys, context.Unify(key[2], value[2], "the lengths of key and value"));
  UF_RETURN_IF_ERROR(context.Unify(query[3], key[3], "the head sizes of query and key").status());
  if (context.has_input(3)) {
    UF_RETURN_IF_ERROR(RequireBroadcastsTo(*context.input(3).shape, {batch[0], heads, query[2], keys}, "the mask"));
  }
  return Single(dtype, SwappedIf(op.result_heads_inner, {batch[0], heads, query[2], value[3]}));
}

constexpr OpDef kOps[] = {
    {.name = "ScaledDotProductAttention",
     .domain = kUpflowDomain,
     .min_inputs = 3,
     .max_inputs = 4,
     .infer = InferAttention},
};

}  // namespace

std::span<const OpDef> ScaledDotProductAttentionOps() { return kOps; }

}  // namespace upflow::ops
