#include "graph/ops/random/random.h"

#include <bit>
#include <utility>

namespace upflow::ops {
namespace {

Result<Types> Drawn(const Random& op, DType by_default, DTypeSet allowed, std::optional<Shape> shape) {
  const DType dtype = op.dtype != DType::kUndefined ? op.dtype : by_default;
  if (!Contains(allowed, dtype)) return InvalidModel("it cannot draw {}: set \"dtype\" to another type", dtype);
  return Single(dtype, std::move(shape));
}

}  // namespace

Result<Random> Random::Parse(AttributeReader& read) {
  const std::string_view name = read.node().op;
  Random op{.dtype = read.ElementType("dtype", DType::kUndefined)};
  if (const std::optional<float> number = read.OptionalFloat("seed")) op.seed = std::bit_cast<uint32_t>(*number);
  if (name == "RandomNormal" || name == "RandomUniform") op.shape = read.Ints("shape");
  if (name.starts_with("RandomNormal")) {
    op.mean = read.Float("mean", 0.0F);
    op.scale = read.Float("scale", 1.0F);
  } else if (name.starts_with("RandomUniform")) {
    op.low = read.Float("low", 0.0F);
    op.high = read.Float("high", 1.0F);
  } else if (name == "Multinomial") {
    op.samples = read.Int("sample_size", 1);
  }
  return op;
}

Result<Types> Random::Infer(const InferContext& context) const {
  if (!context.has_input(0)) return Drawn(*this, DType::kFloat32, kFloats, ShapeOf(shape));
  const Type& input = context.input(0);
  if (context.node.op.ends_with("Like")) return Drawn(*this, input.dtype, kFloats, input.shape);
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kFloats));
  if (context.node.Is("Bernoulli")) return Drawn(*this, input.dtype, kNumbers | kBools, input.shape);
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 2));
  return Drawn(*this, DType::kInt32, kIndices, Shape{input.shape ? input[0] : context.new_symbol(), samples});
}

Result<Dropout> Dropout::Parse(AttributeReader& read) { return Dropout{read.OptionalInt("seed")}; }

Result<Types> Dropout::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kFloats | kFloat8s));
  UF_RETURN_IF_ERROR(RequireDType(context, 1, kFloats | kFloat8s));
  UF_RETURN_IF_ERROR(RequireDType(context, 2, kBools));
  UF_RETURN_IF_ERROR(RequireScalar(context, 1));
  UF_RETURN_IF_ERROR(RequireScalar(context, 2));
  const Type& data = context.input(0);
  return Types{{data.dtype, data.shape}, {DType::kBool, data.shape}};
}

namespace {

constexpr OpDef kOps[] = {
    Define<Random>({.name = "RandomNormal", .min_inputs = 0, .max_inputs = 0, .traits = kRandom}),
    Define<Random>({.name = "RandomUniform", .min_inputs = 0, .max_inputs = 0, .traits = kRandom}),
    Define<Random>({.name = "RandomNormalLike", .traits = kRandom}),
    Define<Random>({.name = "RandomUniformLike", .traits = kRandom}),
    // Not left to its function body, which draws a one with probability 1 - p.
    Define<Random>({.name = "Bernoulli", .since_opset = 15, .traits = kRandom}),
    Define<Random>({.name = "Multinomial", .since_opset = 7, .traits = kRandom}),
    Define<Dropout>({.name = "Dropout", .since_opset = 7, .max_inputs = 3, .max_outputs = 2, .traits = kRandom}),
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
