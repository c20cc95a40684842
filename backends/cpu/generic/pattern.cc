// Operators whose elements follow from their positions.

#include "backends/cpu/generic/families.h"
#include "backends/cpu/generic/lowering.h"
#include "graph/ops/axes.h"
#include "graph/ops/movement/indexing.h"
#include "graph/ops/movement/rearrange.h"
#include "graph/ops/shape/generator.h"

namespace upflow::cpu {
namespace {

// For a Position(): how far each element of a matrix lies to the right of the main diagonal.
View Diagonals(const View& matrices) {
  return {.dims = {matrices.dims.end() - 2, matrices.dims.end()}, .strides = {-1, 1}};
}

ScheduleBuilder Range(LoweringContext& context) {
  const DType dtype = context.output(0).dtype;
  const DType wide = IsFloat(dtype) ? DType::kFloat64 : DType::kInt64;
  FormulaBuilder f;
  const Term start = f.Read(dtype, Access::kRepeated).As(wide);
  const Term delta = f.Read(dtype, Access::kRepeated).As(wide);
  f.Write((start + f.Position().As(wide) * delta).As(dtype));
  return [routine = context.Compile(f)](Schedule& s) {
    s.Add(routine, {s.Input(0), s.Input(2), View::Counter(s.Output(0).dims, 0), s.Output(0)});
    return Ok();
  };
}

Result<ScheduleBuilder> Trilu(LoweringContext& context) {
  const bool upper = ops::As<ops::Trilu>(context.node()).upper;
  FormulaBuilder f;
  const Term x = f.Read(BitsType(context.input(0).dtype));
  const Term diagonal = f.Position();
  const Term k = f.Read(DType::kInt64, Access::kRepeated);
  f.Write(Where(Test(upper ? "GreaterOrEqual" : "LessOrEqual", {diagonal, k}), x, x.Constant(0)));
  return [routine = context.Compile(f)](Schedule& s) {
    const View k = s.node().input(1) != kNoValue ? s.Input(1) : s.Table(Tensor::FromInts(DType::kInt64, {}, {{0}}));
    s.Add(routine, {s.Input(0), Diagonals(s.Input(0)), k, s.Output(0)});
    return Ok();
  };
}

Result<ScheduleBuilder> EyeLike(LoweringContext& context) {
  const int64_t k = ops::As<ops::EyeLike>(context.node()).diagonal;
  FormulaBuilder f;
  f.Write(Test("Equal", {f.Position(), f.Number()}).As(context.output(0).dtype));
  return [k, routine = context.Compile(f)](Schedule& s) {
    s.Add(routine, {Diagonals(s.Output(0)), View::Number(k), s.Output(0)});
    return Ok();
  };
}

Result<ScheduleBuilder> OneHot(LoweringContext& context) {
  const size_t axis = ops::As<ops::OneHot>(context.node()).axis.In(context.output(0).rank());
  FormulaBuilder f;
  Term index = f.Read(context.input(0).dtype).As(DType::kInt64);
  const Term depth = f.Number();
  if (!IsUnsignedInteger(context.input(0).dtype)) {
    index = Where(Test("Less", {index, index.Constant(0)}), index + depth, index);
  }
  const Term is_hot = Test("Equal", {index, f.Position()});
  const Term off = f.Read(BitsType(context.output(0).dtype), Access::kRepeated);
  const Term on = f.Read(off.dtype, Access::kRepeated);
  f.Write(Where(is_hot, on, off));
  return [axis, routine = context.Compile(f)](Schedule& s) {
    const View result = s.Output(0);
    const View values = s.Input(2).Reshaped({2});
    s.Add(routine, {s.Input(0).Inserted(axis), View::Number(result.dims[axis]), View::Counter(result.dims, axis),
                    values.Narrowed(0, 0, 1), values.Narrowed(0, 1, 1), result});
    return Ok();
  };
}

Result<ScheduleBuilder> Lower(LoweringContext& context) {
  const Node& node = context.node();
  if (node.Is("Range")) return Range(context);
  if (node.Is("Trilu")) return Trilu(context);
  return node.Is("EyeLike") ? EyeLike(context) : OneHot(context);
}

}  // namespace

const Family kPattern = LoweredFamily<Lower>("pattern", "EyeLike OneHot Range Trilu");

}  // namespace upflow::cpu
