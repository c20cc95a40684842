#include "graph/ops/normalization/norm.h"

#include <algorithm>

namespace upflow::ops {
namespace {

float ReadEpsilon(AttributeReader& read) { return read.Float("epsilon", 1e-5F); }

// Checks the parameters, and gives the shape of a statistic.
Result<std::optional<Shape>> RowStatisticShape(const InferContext& context, Axis axis) {
  if (!AllRanked(context)) return std::nullopt;
  Shape shape = *context.input(0).shape;
  UF_ASSIGN_OR_RETURN(const size_t first, axis.Resolve(shape.size()));
  UF_RETURN_IF_ERROR(RequireBroadcastsTo(*context.input(1).shape, shape, "the scale"));
  if (context.has_input(2)) UF_RETURN_IF_ERROR(RequireBroadcastsTo(*context.input(2).shape, shape, "the bias"));
  std::fill(shape.begin() + first, shape.end(), 1);
  return shape;
}

// Every input after the first has this shape.
Status RequireParameters(const InferContext& context, const Shape& shape) {
  for (size_t input = 1; input < context.input_count(); ++input) {
    UF_RETURN_IF_ERROR(RequireShape(context, input, shape));
  }
  return Ok();
}

}  // namespace

Result<LayerNorm> LayerNorm::Parse(AttributeReader& read) {
  return LayerNorm{.axis = {read.Int("axis", -1)},
                   .epsilon = ReadEpsilon(read),
                   .statistics_type = read.ElementType("stash_type", DType::kFloat32)};
}

Result<Types> LayerNorm::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kFloats));
  UF_RETURN_IF_ERROR(context.node.Is("RMSNormalization") ? RequireDType(context, 1, kFloats)
                                                         : RequireAllSameDType(context));
  if (!Contains(kFloats, statistics_type))
    return InvalidModel("stash_type is {}, but must be a float type", statistics_type);
  UF_ASSIGN_OR_RETURN(const std::optional<Shape> statistic, RowStatisticShape(context, axis));
  return Types{
      {context.input(1).dtype, context.input(0).shape}, {statistics_type, statistic}, {statistics_type, statistic}};
}

Result<BatchNorm> BatchNorm::Parse(AttributeReader& read) {
  return BatchNorm{.epsilon = ReadEpsilon(read),
                   .momentum = read.Float("momentum", 0.9F),
                   .training = read.Flag("training_mode"),
                   .spatial = read.Flag("spatial", true)};
}

Result<Types> BatchNorm::Infer(const InferContext& context) const {
  if (context.output_count() > 1 && !training) {
    return InvalidModel("it gives running statistics, but training_mode is not 1");
  }
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kFloats));
  UF_RETURN_IF_ERROR(RequireSameDType(context, {1, 2}, kFloats));
  UF_RETURN_IF_ERROR(RequireSameDType(context, {3, 4}, kFloats));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 1, kAnyRank));
  if (const std::optional<Shape>& shape = context.input(0).shape) {
    // A list is a batch with one channel.
    const Shape parameters =
        shape->size() == 1 ? Shape{1} : Shape(shape->begin() + 1, spatial ? shape->begin() + 2 : shape->end());
    UF_RETURN_IF_ERROR(RequireParameters(context, parameters));
  }
  Types types = LikeInput(context);
  types.resize(context.output_count(), context.input(3));
  return types;
}

Result<GroupNorm> GroupNorm::Parse(AttributeReader& read) {
  if (read.node().Is("InstanceNormalization")) return GroupNorm{.epsilon = ReadEpsilon(read)};
  read.Ignore({"stash_type"});  // Statistics are never narrower than float32.
  return GroupNorm{.groups = read.Count("num_groups"), .epsilon = ReadEpsilon(read)};
}

Result<Types> GroupNorm::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kFloats));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 2, kAnyRank));
  if (!context.input(0).shape) return LikeInput(context);
  const Dim& channels = context.input(0)[1];
  if (groups && channels.is_static() && channels.value() % *groups != 0) {
    return InvalidModel("num_groups is {}, but must divide the {} channels", *groups, channels);
  }
  UF_RETURN_IF_ERROR(RequireParameters(context, {channels}));
  return LikeInput(context);
}

Result<Lrn> Lrn::Parse(AttributeReader& read) {
  return Lrn{read.Float("alpha", 1e-4F), read.Float("beta", 0.75F), read.Float("bias", 1), read.Int("size")};
}

Result<Types> Lrn::Infer(const InferContext& context) const {
  if (size < 1) return InvalidModel("size is {}, but must be positive", size);
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 2, kAnyRank));
  return InferLikeInput<kFloats>(context);
}

double Lrn::Flops(const Work& work) const { return work.results() * std::min(size, work.inputs[0][1]); }

Result<LpNorm> LpNorm::Parse(AttributeReader& read) { return LpNorm{{read.Int("axis", -1)}, read.Int("p", 2)}; }

Result<Types> LpNorm::Infer(const InferContext& context) const {
  if (p != 1 && p != 2) return InvalidModel("p is {}, but must be 1 or 2", p);
  const Type& data = context.input(0);
  if (data.shape) UF_RETURN_IF_ERROR(axis.Resolve(data.rank()).status());
  return InferLikeInput<kFloats>(context);
}

Result<MeanVarianceNorm> MeanVarianceNorm::Parse(AttributeReader& read) {
  const Extents axes = read.Ints("axes");
  return MeanVarianceNorm{axes.empty() ? Extents{0, 2, 3} : axes};
}

Result<Types> MeanVarianceNorm::Infer(const InferContext& context) const {
  const Type& data = context.input(0);
  if (data.shape) UF_RETURN_IF_ERROR(ResolveAxes(axes, data.rank()).status());
  return InferLikeInput<kFloats>(context);
}

namespace {

constexpr OpDef kOps[] = {
    Define<BatchNorm>(
        {.name = "BatchNormalization", .since_opset = 7, .min_inputs = 5, .max_inputs = 5, .max_outputs = 5}),
    Define<GroupNorm>({.name = "GroupNormalization", .since_opset = 18, .min_inputs = 3, .max_inputs = 3}),
    Define<GroupNorm>({.name = "InstanceNormalization", .min_inputs = 3, .max_inputs = 3}),
    Define<Lrn>({.name = "LRN"}),
    // Standard since opset 17, but optimised models have it in every opset before.
    Define<LayerNorm>({.name = "LayerNormalization", .min_inputs = 2, .max_inputs = 3, .max_outputs = 3}),
    Define<LpNorm>({.name = "LpNormalization"}),
    Define<MeanVarianceNorm>({.name = "MeanVarianceNormalization", .since_opset = 9}),
    Define<LayerNorm>({.name = "RMSNormalization", .since_opset = 23, .min_inputs = 2, .max_inputs = 2}),
};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
