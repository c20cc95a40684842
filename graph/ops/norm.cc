#include "graph/ops/norm.h"

#include <algorithm>

#include "graph/ops/families.h"
#include "graph/ops/rule.h"

namespace upflow::ops {

Result<float> Epsilon(const Attributes& attributes) { return attributes.Float("epsilon", 1e-5F); }

Result<LayerNorm> LayerNorm::Parse(const Attributes& attributes, size_t rank) {
  UF_ASSIGN_OR_RETURN(const size_t axis, AxisAttribute(attributes, rank, -1));
  UF_ASSIGN_OR_RETURN(const float epsilon, Epsilon(attributes));
  return LayerNorm{axis, epsilon};
}

Result<BatchNorm> BatchNorm::Parse(const Node& node) {
  // Before opset 14, asking for the statistics is what selects training.
  const bool gives_statistics = node.outputs.size() > 1 && std::any_of(node.outputs.begin() + 1, node.outputs.end(),
                                                                       [](ValueId id) { return id != kNoValue; });
  UF_ASSIGN_OR_RETURN(const float epsilon, Epsilon(node.attributes));
  UF_ASSIGN_OR_RETURN(const float momentum, node.attributes.Float("momentum", 0.9F));
  UF_ASSIGN_OR_RETURN(const bool training, node.attributes.Flag("training_mode", node.opset < 14 && gives_statistics));
  UF_ASSIGN_OR_RETURN(const bool spatial, node.attributes.Flag("spatial", true));
  if (gives_statistics && !training) return InvalidModel("it gives running statistics, but training_mode is not 1");
  return BatchNorm{epsilon, momentum, training, spatial};
}

Result<GroupNorm> GroupNorm::Parse(const Node& node) {
  UF_ASSIGN_OR_RETURN(const int64_t groups, node.attributes.Int("num_groups"));
  UF_ASSIGN_OR_RETURN(const float epsilon, Epsilon(node.attributes));
  if (groups < 1) return InvalidModel("num_groups is {}, but must be positive", groups);
  return GroupNorm{groups, epsilon, node.opset < 21};
}

Result<Lrn> Lrn::Parse(const Attributes& attributes) {
  UF_ASSIGN_OR_RETURN(const float alpha, attributes.Float("alpha", 1e-4F));
  UF_ASSIGN_OR_RETURN(const float beta, attributes.Float("beta", 0.75F));
  UF_ASSIGN_OR_RETURN(const float bias, attributes.Float("bias", 1));
  UF_ASSIGN_OR_RETURN(const int64_t size, attributes.Int("size"));
  if (size < 1) return InvalidModel("size is {}, but must be positive", size);
  return Lrn{alpha, beta, bias, size};
}

namespace {

// Checks what LayerNormalization and RMSNormalization share, and gives the shape of a statistic.
Result<std::optional<Shape>> RowStatisticShape(const InferContext& context) {
  if (!AllRanked(context)) return std::nullopt;
  Shape shape = *context.input(0).shape;
  UF_ASSIGN_OR_RETURN(const LayerNorm op, LayerNorm::Parse(context.attributes(), shape.size()));
  UF_RETURN_IF_ERROR(RequireBroadcastsTo(*context.input(1).shape, shape, "the scale"));
  if (context.has_input(2)) UF_RETURN_IF_ERROR(RequireBroadcastsTo(*context.input(2).shape, shape, "the bias"));
  std::fill(shape.begin() + op.axis, shape.end(), 1);
  return shape;
}

Result<Types> InferLayerNorm(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kFloats));
  UF_ASSIGN_OR_RETURN(const DType stash, DTypeAttribute(context.attributes(), "stash_type", DType::kFloat32));
  if (!Contains(kFloats, stash)) return InvalidModel("stash_type is {}, but must be a float type", stash);
  UF_ASSIGN_OR_RETURN(const std::optional<Shape> statistic, RowStatisticShape(context));
  return Types{LikeInput(context)[0], {stash, statistic}, {stash, statistic}};
}

Result<Types> InferRmsNorm(const InferContext& context) {
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kFloats));
  UF_RETURN_IF_ERROR(RequireDType(context, 1, kFloats));
  UF_RETURN_IF_ERROR(RowStatisticShape(context).status());
  return Single(context.input(1).dtype, context.input(0).shape);
}

// Every input after the first has this shape.
Status RequireParameters(const InferContext& context, const Shape& shape) {
  for (size_t input = 1; input < context.input_count(); ++input) {
    UF_RETURN_IF_ERROR(RequireShape(context, input, shape));
  }
  return Ok();
}

Result<Types> InferBatchNorm(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(const BatchNorm op, BatchNorm::Parse(context.node));
  UF_RETURN_IF_ERROR(RequireDType(context, 0, kFloats));
  UF_RETURN_IF_ERROR(RequireSameDType(context, {1, 2}, kFloats));
  UF_RETURN_IF_ERROR(RequireSameDType(context, {3, 4}, kFloats));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 1, kAnyRank));
  if (const std::optional<Shape>& shape = context.input(0).shape) {
    // A list is a batch with one channel.
    const Shape parameters =
        shape->size() == 1 ? Shape{1} : Shape(shape->begin() + 1, op.spatial ? shape->begin() + 2 : shape->end());
    UF_RETURN_IF_ERROR(RequireParameters(context, parameters));
  }
  Types types = LikeInput(context);
  types.resize(context.output_count(), context.input(3));
  return types;
}

Result<Types> InferInstanceNorm(const InferContext& context) {
  UF_RETURN_IF_ERROR(Epsilon(context.attributes()).status());
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kFloats));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 2, kAnyRank));
  if (context.input(0).shape) UF_RETURN_IF_ERROR(RequireParameters(context, {context.input(0)[1]}));
  return LikeInput(context);
}

Result<Types> InferGroupNorm(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(const GroupNorm op, GroupNorm::Parse(context.node));
  UF_RETURN_IF_ERROR(RequireAllSameDType(context, kFloats));
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 2, kAnyRank));
  if (!context.input(0).shape) return LikeInput(context);
  const Dim& channels = context.input(0)[1];
  if (channels.is_static() && channels.value() % op.groups != 0) {
    return InvalidModel("num_groups is {}, but must divide the {} channels", op.groups, channels);
  }
  UF_RETURN_IF_ERROR(RequireParameters(context, {op.parameters_per_group ? op.groups : channels}));
  return LikeInput(context);
}

Result<Types> InferLrn(const InferContext& context) {
  UF_RETURN_IF_ERROR(Lrn::Parse(context.attributes()).status());
  UF_RETURN_IF_ERROR(RequireRank(context, 0, 2, kAnyRank));
  return InferLikeInput<kFloats>(context);
}

Result<Types> InferLpNorm(const InferContext& context) {
  UF_ASSIGN_OR_RETURN(const int64_t p, context.attributes().Int("p", 2));
  if (p != 1 && p != 2) return InvalidModel("p is {}, but must be 1 or 2", p);
  const Type& data = context.input(0);
  if (data.shape) UF_RETURN_IF_ERROR(AxisAttribute(context.attributes(), data.rank(), -1).status());
  return InferLikeInput<kFloats>(context);
}

Result<Types> InferMeanVarianceNorm(const InferContext& context) {
  const Type& data = context.input(0);
  if (data.shape) UF_RETURN_IF_ERROR(MeanVarianceAxes(context.attributes(), data.rank()).status());
  return InferLikeInput<kFloats>(context);
}

constexpr OpDef kOps[] = {
    {.name = "BatchNormalization",
     .since_opset = 7,
     .min_inputs = 5,
     .max_inputs = 5,
     .max_outputs = 5,
     .infer = InferBatchNorm},
    {.name = "GroupNormalization", .since_opset = 18, .min_inputs = 3, .max_inputs = 3, .infer = InferGroupNorm},
    {.name = "InstanceNormalization", .min_inputs = 3, .max_inputs = 3, .infer = InferInstanceNorm},
    {.name = "LRN", .infer = InferLrn},
    // Standard since opset 17, but optimised models have it in every opset before.
    {.name = "LayerNormalization", .min_inputs = 2, .max_inputs = 3, .max_outputs = 3, .infer = InferLayerNorm},
    {.name = "LpNormalization", .infer = InferLpNorm},
    {.name = "MeanVarianceNormalization", .since_opset = 9, .infer = InferMeanVarianceNorm},
    {.name = "RMSNormalization", .since_opset = 23, .min_inputs = 2, .max_inputs = 2, .infer = InferRmsNorm},
};

}  // namespace

Result<std::vector<size_t>> MeanVarianceAxes(const Attributes& attributes, size_t rank) {
  UF_ASSIGN_OR_RETURN(const Extents axes, attributes.Ints("axes"));
  return ResolveAxes(axes.empty() ? Extents{0, 2, 3} : axes, rank);
}

std::span<const OpDef> NormOps() { return kOps; }

}  // namespace upflow::ops
