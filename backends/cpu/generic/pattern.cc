// Operators whose elements follow from their positions.

#include "backends/cpu/generic/families.h"
#include "backends/cpu/generic/site.h"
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

Script Range(Site& site) {
  const DType dtype = site.output(0).dtype;
  const DType wide = IsFloat(dtype) ? DType::kFloat64 : DType::kInt64;
  FormulaBuilder f;
  const Term start = f.Read(dtype, Access::kRepeated).As(wide);
  const Term delta = f.Read(dtype, Access::kRepeated).As(wide);
  f.Write((start + f.Position().As(wide) * delta).As(dtype));
  return [routine = site.Compile(f)](Schedule& s) {
    s.Add(routine, {s.Input(0), s.Input(2), View::Counter(s.Output(0).dims, 0), s.Output(0)});
    return Ok();
  };
}

Result<Script> Trilu(Site& site) {
  const bool upper = ops::As<ops::Trilu>(site.node()).upper;
  FormulaBuilder f;
  const Term x = f.Read(BitsType(site.input(0).dtype));
  const Term diagonal = f.Position();
  const Term k = f.Read(DType::kInt64, Access::kRepeated);
  f.Write(Where(Test(upper ? "GreaterOrEqual" : "LessOrEqual", {diagonal, k}), x, x.Constant(0)));
  return [routine = site.Compile(f)](Schedule& s) {
    const View k = s.node().input(1) != kNoValue ? s.Input(1) : s.Table(Tensor::FromInts(DType::kInt64, {}, {{0}}));
    s.Add(routine, {s.Input(0), Diagonals(s.Input(0)), k, s.Output(0)});
    return Ok();
  };
}

Result<Script> EyeLike(Site& site) {
  const int64_t k = ops::As<ops::EyeLike>(site.node()).diagonal;
  FormulaBuilder f;
  f.Write(Test("Equal", {f.Position(), f.Number()}).As(site.output(0).dtype));
  return [k, routine = site.Compile(f)](Schedule& s) {
    s.Add(routine, {Diagonals(s.Output(0)), View::Number(k), s.Output(0)});
    return Ok();
  };
}

Result<Script> OneHot(Site& site) {
  const size_t axis = ops::As<ops::OneHot>(site.node()).axis.In(site.output(0).rank());
  FormulaBuilder f;
  Term index = f.Read(site.input(0).dtype).As(DType::kInt64);
  const Term depth = f.Number();
  if (!IsUnsignedInteger(site.input(0).dtype)) {
    index = Where(Test("Less", {index, index.Constant(0)}), index + depth, index);
  }
  const Term is_hot = Test("Equal", {index, f.Position()});
  const Term off = f.Read(BitsType(site.output(0).dtype), Access::kRepeated);
  const Term on = f.Read(off.dtype, Access::kRepeated);
  f.Write(Where(is_hot, on, off));
  return [axis, routine = site.Compile(f)](Schedule& s) {
    const View result = s.Output(0);
    const View values = s.Input(2).Reshaped({2});
    s.Add(routine, {s.Input(0).Inserted(axis), View::Number(result.dims[axis]), View::Counter(result.dims, axis),
                    values.Narrowed(0, 0, 1), values.Narrowed(0, 1, 1), result});
    return Ok();
  };
}

Result<Script> Lower(Site& site) {
  const Node& node = site.node();
  if (node.Is("Range")) return Range(site);
  if (node.Is("Trilu")) return Trilu(site);
  return node.Is("EyeLike") ? EyeLike(site) : OneHot(site);
}

}  // namespace

const Family kPattern = LoweredFamily<Lower>("pattern", "EyeLike OneHot Range Trilu");

}  // namespace upflow::cpu
