#include "graph/ops/normalization/norm.h"

#include <algorithm>

#include "graph/ops/formula.h"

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

Expr MeanSquare(Builder& b, Expr x, const Extents& axes) { return Reduced(b, "ReduceMean", b.Op("Mul", {x, x}), axes); }

struct Moments {
  Expr mean;
  Expr centered;
  Expr variance;
};

Moments MomentsOf(Builder& b, Expr x, const Extents& axes) {
  const Expr mean = Reduced(b, "ReduceMean", x, axes);
  const Expr centered = b.Op("Sub", {x, mean});
  return {.mean = mean, .centered = centered, .variance = MeanSquare(b, centered, axes)};
}

Expr Deviation(Builder& b, Expr variance, float epsilon) { return b.Op("Sqrt", {Plus(b, variance, epsilon)}); }

Expr Affine(Builder& b, Expr x, Expr scale, Expr bias) {
  const Expr scaled = b.Op("Mul", {x, b.Cast(scale, b.dtype(x))});
  return b.AddIfPresent(scaled, b.Cast(bias, b.dtype(x)));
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

void LayerNorm::Decompose(Builder& b) const {
  const Expr x = Widened(b, b.Input(0));
  const int64_t rank = b.RankOf(x);
  const Extents axes = AxesBetween(static_cast<int64_t>(axis.In(rank)), rank);
  const Moments moments = b.node().Is("RMSNormalization") ? Moments{.centered = x, .variance = MeanSquare(b, x, axes)}
                                                          : MomentsOf(b, x, axes);
  const Expr deviation = Deviation(b, moments.variance, epsilon);
  const Expr y = Affine(b, b.Op("Div", {moments.centered, deviation}), b.Input(1), b.Input(2));
  b.Output(0, b.Cast(y, b.dtype(b.Input(1))));
  if (b.wants_output(1)) b.Output(1, b.Cast(moments.mean, statistics_type));
  if (b.wants_output(2)) b.Output(2, b.Cast(b.Op("Reciprocal", {deviation}), statistics_type));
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

void BatchNorm::Decompose(Builder& b) const {
  const Expr x = Widened(b, b.Input(0));
  const int64_t rank = b.RankOf(x);
  const auto parameter = [&](size_t input) {
    const Expr values = b.Cast(b.Input(input), b.dtype(x));
    return spatial ? AlongAxis(b, values, 1, rank) : values;
  };
  Extents axes = spatial ? AxesBetween(2, rank) : Extents();
  axes.insert(axes.begin(), 0);
  const Moments moments =
      training ? MomentsOf(b, x, axes) : Moments{.centered = b.Op("Sub", {x, parameter(3)}), .variance = parameter(4)};
  const Expr factor = b.Op("Div", {parameter(1), Deviation(b, moments.variance, epsilon)});
  OutputLikeInput(b, Affine(b, moments.centered, factor, parameter(2)));
  // The running mean and variance, and then the batch's own.
  for (size_t output = 1; output <= 4; ++output) {
    if (!b.wants_output(output)) continue;
    Expr statistic = output % 2 == 1 ? moments.mean : moments.variance;
    if (output <= 2) {
      statistic = b.Op("Add", {Times(b, parameter(2 + output), momentum), Times(b, statistic, 1.0 - momentum)});
    }
    b.Output(output, b.Cast(ReshapedTo(b, statistic, b.Op("Shape", {b.Input(3)})), b.dtype(b.Input(3))));
  }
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

void GroupNorm::Decompose(Builder& b) const {
  Expr x = Widened(b, b.Input(0));
  const int64_t rank = b.RankOf(x);
  if (groups) {
    const Expr count = b.Ints({*groups});
    std::vector<Expr> extents = {b.Extent(x, 0), count, b.Op("Div", {b.Extent(x, 1), count})};
    for (const int64_t axis : AxesBetween(2, rank)) extents.push_back(b.Extent(x, axis));
    x = ReshapedTo(b, x, b.List(extents));
  }
  const Moments moments = MomentsOf(b, x, AxesBetween(2, groups ? rank + 1 : rank));
  Expr normal = b.Op("Div", {moments.centered, Deviation(b, moments.variance, epsilon)});
  if (groups) normal = ReshapedTo(b, normal, b.Op("Shape", {b.Input(0)}));
  const Expr scale = AlongAxis(b, b.Input(1), 1, rank);
  OutputLikeInput(b, Affine(b, normal, scale, AlongAxis(b, b.Input(2), 1, rank)));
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

void LpNorm::Decompose(Builder& b) const {
  const Expr x = Widened(b, b.Input(0));
  const Expr norm = b.Op(p == 1 ? "ReduceL1" : "ReduceL2", {x, b.Ints({axis.value})});
  const Expr zero = Like(b, x, 0);
  OutputLikeInput(b, b.Op("Where", {b.Op("Equal", {norm, zero}), zero, b.Op("Div", {x, norm})}));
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

void MeanVarianceNorm::Decompose(Builder& b) const {
  const Moments moments = MomentsOf(b, Widened(b, b.Input(0)), axes);
  OutputLikeInput(b, b.Op("Div", {moments.centered, Plus(b, b.Op("Sqrt", {moments.variance}), kEpsilon)}));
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
