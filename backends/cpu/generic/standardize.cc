// Normalisations whose statistics span axes that need not be rows: loop nests for the statistics, then one to apply
// them.

#include "backends/cpu/generic/families.h"
#include "backends/cpu/generic/lowering.h"
#include "graph/ops/axes.h"
#include "graph/ops/normalization/norm.h"

namespace upflow::cpu {
namespace {

using enum DType;

// Lines a parameter [C] or [C, ...] up with data [N, C, ...].
View AlongChannels(const View& parameter, size_t data_rank) {
  return parameter.Inserted(parameter.rank(), data_rank - 1 - parameter.rank());
}

// The operands are the data, its mean, a factor, a bias and the result. The middle three are of type `real`.
Routine AffineRoutine(LoweringContext& context, DType real, DType bias, Access access) {
  const DType dtype = context.input(0).dtype;
  FormulaBuilder f;
  const Term x = f.Read(dtype, Access::kDense).As(real);
  const Term centered = x - f.Read(real, access);
  const Term scaled = centered * f.Read(real, access);
  f.Write((scaled + f.Read(bias, access).As(real)).As(dtype));
  return context.Compile(f);
}

// The operands are a mean, a variance and a scale, and then the mean and the factor for AffineRoutine().
Routine FactorRoutine(LoweringContext& context, DType statistics, DType real, float epsilon) {
  FormulaBuilder f;
  const Term mean = f.Read(statistics).As(real);
  const Term variance = f.Read(statistics).As(real);
  const Term scale = f.Read(context.input(1).dtype).As(real);
  f.Write(mean);
  f.Write(scale / Apply("Sqrt", {variance + variance.Constant(epsilon)}));
  return context.Compile(f);
}

Access ParameterAccess(const LoweringContext& context) {
  return context.InnermostAxis(context.node().inputs[0]) == 1 ? Access::kDense : Access::kRepeated;
}

Result<ScheduleBuilder> BatchNorm(LoweringContext& context) {
  const auto norm = ops::As<ops::BatchNorm>(context.node());
  if (norm.training || context.node().outputs.size() > 1 || context.input(0).rank() < 2) {
    return Unsupported("code is generated only for inference on data with channels");
  }
  const DType real = WorkingType(context.input(0).dtype);
  const Routine prepare = FactorRoutine(context, context.input(3).dtype, real, norm.epsilon);
  const Routine apply =
      AffineRoutine(context, real, context.input(2).dtype, norm.spatial ? ParameterAccess(context) : Access::kAny);
  return [=](Schedule& s) {
    const auto parameter = [&](size_t input) { return AlongChannels(s.Input(input), s.Input(0).rank()); };
    const View mean = s.Scratch(real, parameter(1).dims);
    const View factor = s.Scratch(real, parameter(1).dims);
    s.Add(prepare, {parameter(3), parameter(4), parameter(1), mean, factor});
    s.Add(apply, {s.Input(0), mean, factor, parameter(2), s.Output(0)});
    return Ok();
  };
}

// The operands are the data, its mean if `of_squared_deviations`, the number of elements, and the float64 result.
Routine AverageRoutine(LoweringContext& context, bool of_squared_deviations, bool folds_columns) {
  FormulaBuilder f;
  Term x = f.Read(context.input(0).dtype, Access::kDense).As(kFloat64);
  if (of_squared_deviations) x = Power(x - f.Read(kFloat64, folds_columns ? Access::kRepeated : Access::kDense), 2);
  const Term sum = f.Fold(Combine::kSum, x, folds_columns);
  f.Write(sum / f.Number().As(kFloat64));
  return context.Compile(f);
}

// An instance normalisation is one with a group for each channel.
Result<ScheduleBuilder> GroupNorm(LoweringContext& context) {
  const Node& node = context.node();
  const auto norm = ops::As<ops::GroupNorm>(node);
  const bool has_single_channels = !norm.groups || context.input(0)[1] == *norm.groups;
  const bool folds_columns = !has_single_channels || context.InnermostAxis(node.inputs[0]) != 1;
  const Routine find_mean = AverageRoutine(context, false, folds_columns);
  const Routine find_variance = AverageRoutine(context, true, folds_columns);
  const Routine prepare = FactorRoutine(context, kFloat64, kFloat64, norm.epsilon);
  const Routine apply = AffineRoutine(context, kFloat64, context.input(2).dtype, ParameterAccess(context));
  return [=](Schedule& s) {
    const Extents dims = s.Input(0).dims;
    const int64_t groups = norm.groups.value_or(dims[1]);
    const int64_t width = dims[1] / groups;
    const auto per_sample = [&](int64_t channels) {
      return s.Scratch(kFloat64, {dims[0], groups, channels}).Inserted(3, dims.size() - 2);
    };
    const auto parameter = [&](size_t input) {
      return s.Input(input).Reshaped({groups, width}).Inserted(2, dims.size() - 2);
    };
    const View data = s.Input(0).Blocked(1, groups, width);
    const Extents within_group = AxisRange(2, data.rank());
    const View count = View::Number(CountOf(dims) / (dims[0] * groups));
    const View mean = per_sample(1);
    const View variance = per_sample(1);
    const View channel_mean = per_sample(width);
    const View factor = per_sample(width);
    s.Add(find_mean, {data, count, mean}, within_group);
    s.Add(find_variance, {data, mean, count, variance}, within_group);
    s.Add(prepare, {mean, variance, parameter(1), channel_mean, factor});
    s.Add(apply, {data, channel_mean, factor, parameter(2), s.Output(0).Blocked(1, groups, width)});
    return Ok();
  };
}

Result<ScheduleBuilder> LpNorm(LoweringContext& context) {
  const Node& node = context.node();
  const DType dtype = context.input(0).dtype;
  const auto op = ops::As<ops::LpNorm>(node);
  const size_t axis = op.axis.In(context.input(0).rank());
  const int64_t p = op.p;
  const Extents axes = AxisRange(axis, axis + 1);
  FormulaBuilder measure;
  const Term magnitude = Apply("Abs", {measure.Read(dtype, Access::kDense).As(kFloat64)});
  const Term sum = measure.Fold(Combine::kSum, Power(magnitude, p), context.IsDenseAlong(node.inputs[0], axes));
  measure.Write(p == 2 ? Apply("Sqrt", {sum}) : Power(sum, 1.0 / p), Access::kAny);
  FormulaBuilder divide;
  const Term x = divide.Read(dtype, Access::kDense).As(kFloat64);
  const Term length = divide.Read(kFloat64);
  divide.Write(Where(Test("Equal", {length, length.Constant(0)}), length, x / length).As(dtype));
  return [=, find_lengths = context.Compile(measure), apply = context.Compile(divide)](Schedule& s) {
    const View lengths = s.Scratch(kFloat64, s.Input(0).Narrowed(axis, 0, 1).dims);
    s.Add(find_lengths, {s.Input(0), lengths}, axes);
    s.Add(apply, {s.Input(0), lengths, s.Output(0)});
    return Ok();
  };
}

Result<ScheduleBuilder> Lower(LoweringContext& context) {
  const Node& node = context.node();
  if (!context.has_output(0)) return Unsupported("the normalised output is absent");
  context.Require(node.inputs[0], context.layout(node.outputs[0]));
  if (node.Is("BatchNormalization")) return BatchNorm(context);
  return node.Is("LpNormalization") ? LpNorm(context) : GroupNorm(context);
}

}  // namespace

const Family kStandardize = LoweredFamily<Lower>(
    "standardize", "BatchNormalization GroupNormalization InstanceNormalization LpNormalization", FollowInputs);

}  // namespace upflow::cpu
