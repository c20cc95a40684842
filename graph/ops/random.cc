#include "graph/ops/random.h"

#include <bit>

#include "graph/ops/families.h"
#include "graph/ops/rule.h"

namespace upflow::ops {
namespace {

Result<Types> Drawn(const InferContext& context, DType by_default, DTypeSet allowed, std::optional<Shape> shape) {
  UF_RETURN_IF_ERROR(Random::Parse(context.node).status());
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

Result<Random> Random::Parse(const Node& node) {
  const Attributes& attributes = node.attributes;
  Random op{};
  if (attributes.Has("seed") && node.op == "Dropout") {
    UF_ASSIGN_OR_RETURN(const int64_t seed, attributes.Int("seed"));
    op.seed = static_cast<uint32_t>(seed);
  } else if (attributes.Has("seed")) {
    UF_ASSIGN_OR_RETURN(const float seed, attributes.Float("seed"));
    op.seed = std::bit_cast<uint32_t>(seed);
  }
  UF_ASSIGN_OR_RETURN(op.mean, attributes.Float("mean", 0.0F));
  UF_ASSIGN_OR_RETURN(op.scale, attributes.Float("scale", 1.0F));
  UF_ASSIGN_OR_RETURN(op.low, attributes.Float("low", 0.0F));
  UF_ASSIGN_OR_RETURN(op.high, attributes.Float("high", 1.0F));
  return op;
}

std::span<const OpDef> RandomOps() { return kOps; }

}  // namespace upflow::ops
