#include "graph/ops/normalization/residual_norm.h"

#include "graph/ops/definition.h"

namespace upflow::ops {

Result<ResidualNorm> ResidualNorm::Parse(AttributeReader& read) {
  return ResidualNorm{
      .epsilon = read.Float("epsilon"), .centers = read.Flag("centers"), .may_round_sum = read.Flag("may_round_sum")};
}

Result<Types> ResidualNorm::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireSameDType(context, {kData, kResidual, kScale, kBias, kSumBias}, kFloats));
  UF_RETURN_IF_ERROR(RequireRank(context, kData, 1, kAnyRank));
  UF_RETURN_IF_ERROR(RequireRank(context, kResidual, 1, kAnyRank));
  if (!centers && context.has_input(kBias)) return InvalidModel("an RMS normalisation has no bias");
  Type sum{.dtype = context.input(kData).dtype};
  if (AllRanked(context)) {
    const Shape& data = *context.input(kData).shape;
    const Shape& residual = *context.input(kResidual).shape;
    UF_ASSIGN_OR_RETURN(sum.shape, BroadcastShapes(data, residual));
    UF_ASSIGN_OR_RETURN(sum.shape->back(), context.Unify(data.back(), residual.back(), "the rows of both terms"));
    for (const size_t parameter : {kScale, kBias, kSumBias}) {
      UF_RETURN_IF_ERROR(RequireShape(context, parameter, {sum.shape->back()}));
    }
  }
  return Types{sum, sum};
}

void ResidualNorm::Decompose(Builder& b) const {
  const DType dtype = b.dtype(b.Input(kData));
  const DType working = may_round_sum || dtype == DType::kFloat64 ? dtype : DType::kFloat32;
  const auto input = [&](size_t index) { return b.Cast(b.Input(index), working); };
  const Expr sum = b.AddIfPresent(b.Op("Add", {input(kData), input(kResidual)}), input(kSumBias));
  const Expr y = b.Op(centers ? "LayerNormalization" : "RMSNormalization", {sum, input(kScale), input(kBias)},
                      {{"epsilon", epsilon}});
  b.Output(kResult, b.Cast(y, dtype));
  if (b.wants_output(kSum)) b.Output(kSum, b.Cast(sum, dtype));
}

namespace {

constexpr OpDef kOps[] = {Define<ResidualNorm>(
    {.name = ResidualNorm::kName, .domain = kUpflowDomain, .min_inputs = 3, .max_inputs = 5, .max_outputs = 2})};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
