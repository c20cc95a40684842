#include "graph/ops/families.h"
#include "graph/ops/rule.h"

namespace upflow::ops {
namespace {

Result<Types> Drawn(const InferContext& context, DType by_default, DTypeSet allowed, std::optional<Shape> shape) {
  for (const std::string_view name : {"seed", "mean", "scale", "low", "high"}) {
    UF_RETURN_IF_ERROR(context.attributes().Float(name, 0.0F).status());
  }
  UF_ASSIGN_OR_RETURN(const DType dtype, DTypeAttribute(context.attributes(), "dtype", by_default));
  if (!Contains(allowed, dtype)) return InvalidModel("it cannot draw {}: set \"dtype\" to another type", dtype);
  return Single(dtype, std::move(shape));
}

Result<Types> InferRandom(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(const Extents shape, context.attributes().Ints("shape"));
  return Drawn(context, DType::kFloat32, kFloats, ShapeOf(shape));
}

Result<Types> InferRandomLike(const InferContext& context) {
  return Drawn(context, context.input(0).dtype, kFloats, context.input(0).shape);
}

Result<Types> InferBernoulli(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kFloats));
  return Drawn(context, context.input(0).dtype, kNumbers | kBools, context.input(0).shape);
}

Result<Types> InferMultinomial(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kFloats));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 2));
  UF_ASSIGN_OR_RETURN(const int64_t samples, context.attributes().Int("sample_size", 1));
  const Type& logits = context.input(0);
  return Drawn(context, DType::kInt32, kIndices, Shape{logits.shape ? logits[0] : context.new_symbol(), samples});
}

constexpr OpDef kOps[] = {
    {.name = "RandomNormal", .min_inputs = 0, .max_inputs = 0, .traits = kRandom, .infer = InferRandom},
    {.name = "RandomUniform", .min_inputs = 0, .max_inputs = 0, .traits = kRandom, .infer = InferRandom},
    {.name = "RandomNormalLike", .traits = kRandom, .infer = InferRandomLike},
    {.name = "RandomUniformLike", .traits = kRandom, .infer = InferRandomLike},
    // Not left to its function body, which draws a one with probability 1 - p.
    {.name = "Bernoulli", .since_opset = 15, .traits = kRandom, .infer = InferBernoulli},
    {.name = "Multinomial", .since_opset = 7, .traits = kRandom, .infer = InferMultinomial},
};

}  // namespace

std::span<const OpDef> RandomOps() { return kOps; }

}  // namespace upflow::ops
