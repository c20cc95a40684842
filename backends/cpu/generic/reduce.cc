// Reductions and running totals. Sums and products of floats are kept in float64, and no thread shares a result.

#include "graph/ops/reduction/reduce.h"

#include <optional>

#include "backends/cpu/generic/families.h"
#include "backends/cpu/generic/movers.h"
#include "graph/ops/axes.h"

namespace upflow::cpu {
namespace {

using enum DType;

Extents KeptDims(Extents dims, ExtentsView axes) {
  for (const int64_t axis : axes) dims[axis] = 1;
  return dims;
}

// The first output, with the reduced axes put back if the node drops them.
View ResultOf(const Schedule& s, ExtentsView axes) {
  View result = s.Output(0);
  if (result.rank() == s.Input(0).rank()) return result;
  for (const int64_t axis : axes) result = result.Inserted(axis);
  return result;
}

// The operands are the data and the result.
Routine ExtremeRoutine(LoweringContext& context, Combine combine, bool folds_columns) {
  const DType dtype = context.input(0).dtype;
  FormulaBuilder f;
  f.Write(f.Fold(combine, f.Read(dtype, Access::kDense).Widened(), folds_columns).As(dtype), Access::kAny);
  return context.Compile(f);
}

// The operands are the data, the number of elements in a result, and the result.
Routine TotalRoutine(LoweringContext& context, std::string_view kind, bool folds_columns) {
  const DType dtype = context.input(0).dtype;
  const bool is_real = IsFloat(dtype) || kind == "L2" || kind == "LogSum";
  FormulaBuilder f;
  Term x = f.Read(dtype, Access::kDense).As(is_real ? kFloat64 : IsSignedInteger(dtype) ? kInt64 : kUint64);
  if (kind == "L1") x = Apply("Abs", {x});
  if (kind == "L2" || kind == "SumSquare") x = x * x;
  Term total = f.Fold(kind == "Prod" ? Combine::kProduct : Combine::kSum, x, folds_columns);
  const Term count = f.Number();
  if (kind == "Mean") total = total / (is_real ? count : Apply("Max", {count, count.Constant(1)})).As(total.dtype);
  if (kind == "L2") total = Apply("Sqrt", {total});
  if (kind == "LogSum") total = Apply("Log", {total});
  f.Write(total.As(dtype), Access::kAny);
  return context.Compile(f);
}

ScheduleBuilder LogSumExp(LoweringContext& context, const Extents& axes, bool folds_columns) {
  const DType dtype = context.input(0).dtype;
  const DType real = IsFloat(dtype) ? WorkingType(dtype) : kFloat64;
  FormulaBuilder f;
  const auto read_shift = [&] {
    const Term highest = f.Read(dtype).As(real);
    return Where(Test("IsFinite", {highest}), highest, highest.Constant(0));
  };
  const Term x = f.Read(dtype, Access::kDense).As(real);
  const Term sum = f.Fold(Combine::kSum, Apply("Exp", {x - read_shift()}).As(kFloat64), folds_columns);
  f.Write((Apply("Log", {sum.As(real)}) + read_shift()).As(dtype), Access::kAny);
  const Routine find_highest = ExtremeRoutine(context, Combine::kMax, folds_columns);
  return [=, routine = context.Compile(f)](Schedule& s) {
    const View highest = s.Scratch(dtype, KeptDims(s.Input(0).dims, axes));
    s.Add(find_highest, {s.Input(0), highest}, axes);
    s.Add(routine, {s.Input(0), highest, highest, ResultOf(s, axes)}, axes);
    return Ok();
  };
}

// `kind` is what follows "Reduce" in an operator's name.
ScheduleBuilder Reduce(LoweringContext& context, std::string_view kind, const Extents& axes) {
  const bool folds_columns = context.IsDenseAlong(context.node().inputs[0], axes);
  if (kind == "LogSumExp") return LogSumExp(context, axes, folds_columns);
  if (kind == "Max" || kind == "Min") {
    return [=, routine =
                   ExtremeRoutine(context, kind == "Max" ? Combine::kMax : Combine::kMin, folds_columns)](Schedule& s) {
      s.Add(routine, {s.Input(0), ResultOf(s, axes)}, axes);
      return Ok();
    };
  }
  return [=, routine = TotalRoutine(context, kind, folds_columns)](Schedule& s) {
    const View data = s.Input(0);
    int64_t count = 1;
    for (const int64_t axis : axes) count *= data.dims[axis];
    s.Add(routine, {data, View::Number(count), ResultOf(s, axes)}, axes);
    return Ok();
  };
}

// Finds the first or last position of the extreme along an axis. A NaN counts as the extreme. An element that fits a
// float32 shares one key with its position; for any other, a first pass finds the extreme itself.
class ExtremeFinder {
 public:
  ExtremeFinder(LoweringContext& context, Combine extreme, bool takes_last, bool folds_columns)
      : dtype_(context.input(0).dtype) {
    FormulaBuilder f;
    const Term x = f.Read(dtype_, Access::kDense).Widened();
    if (x.dtype == kFloat32) {
      const auto in_order = [&](const Term& position) { return takes_last ? position : Apply("Not", {position}); };
      const Term value = extreme == Combine::kMax ? x : Apply("Neg", {x});
      const Term key = Apply("OrderKey", {value, in_order(folds_columns ? f.Position() : f.Number())});
      f.Write(in_order(f.Fold(Combine::kMax, key, folds_columns)).As(kUint32).As(kInt64), Access::kAny);
    } else {
      find_value_ = ExtremeRoutine(context, extreme, folds_columns);
      const Term is_extreme = Apply("Or", {Test("Equal", {x, f.Read(dtype_).Widened()}), Test("IsNaN", {x})});
      const Term position = f.Position();
      const Term candidate = Where(is_extreme, position, position.Constant(takes_last ? -1 : 0x1p62));
      f.Write(f.Fold(takes_last ? Combine::kMax : Combine::kMin, candidate, folds_columns), Access::kAny);
    }
    find_position_ = context.Compile(f);
  }

  Status Add(Schedule& s, const View& data, int64_t axis, const View& positions) const {
    std::vector<View> operands = {data, View::Counter(data.dims, axis), positions};
    if (find_value_) {
      operands.insert(operands.begin() + 1, s.Scratch(dtype_, positions.dims));
      s.Add(*find_value_, {data, operands[1]}, {&axis, 1});
    } else if (data.dims[axis] > UINT32_MAX) {
      return Unsupported("its axis has {} elements, which 32 bits cannot number", data.dims[axis]);
    }
    s.Add(find_position_, operands, {&axis, 1});
    return Ok();
  }

 private:
  DType dtype_;
  std::optional<Routine> find_value_;
  Routine find_position_;
};

Result<ScheduleBuilder> ArgReduce(LoweringContext& context) {
  const Node& node = context.node();
  const auto reduce = ops::As<ops::ArgReduce>(node);
  const size_t axis = reduce.axis.In(context.input(0).rank());
  const Extents axes = AxisRange(axis, axis + 1);
  const ExtremeFinder finder(context, node.Is("ArgMax") ? Combine::kMax : Combine::kMin, reduce.select_last_index,
                             context.IsDenseAlong(node.inputs[0], axes));
  return [=](Schedule& s) -> Status {
    if (s.Input(0).dims[axis] == 0) {
      return InvalidArgument("axis {} is empty, so it has no extreme", axis);
    }
    return finder.Add(s, s.Input(0), axis, ResultOf(s, axes));
  };
}

Result<ScheduleBuilder> Hardmax(LoweringContext& context) {
  const Node& node = context.node();
  const size_t axis = ops::As<ops::Softmax>(node).axis.In(context.input(0).rank());
  context.Require(node.inputs[0], Layout::kRowMajor);
  context.Require(node.outputs[0], Layout::kRowMajor);
  const ExtremeFinder finder(context, Combine::kMax, false,
                             context.IsDenseAlong(node.inputs[0], AxisRange(axis, axis + 1)));
  FormulaBuilder f;
  f.Write(Test("Equal", {f.Read(kInt64), f.Position()}).As(context.input(0).dtype));
  return [=, mark = context.Compile(f)](Schedule& s) -> Status {
    const auto [outer, extent, inner] = ops::SplitAt(s.Input(0).dims, axis);
    const Extents dims = {outer, extent, inner};
    const View winners = s.Scratch(kInt64, {outer, 1, inner});
    UF_RETURN_IF_ERROR(finder.Add(s, s.Input(0).Reshaped(dims), 1, winners));
    s.Add(mark, {winners, View::Counter(dims, 1), s.Output(0).Reshaped(dims)});
    return Ok();
  };
}

Result<ScheduleBuilder> Accumulate(LoweringContext& context) {
  const auto op = ops::As<ops::Cumulative>(context.node());
  context.UseOnHost(1);
  const DType dtype = context.input(0).dtype;
  const DType wide = IsFloat(dtype) ? kFloat64 : dtype;
  const bool adds = context.node().Is("CumSum");
  FormulaBuilder f(/*in_order=*/true);
  const Term before = f.Read(wide);
  f.Write(Apply(adds ? "Add" : "Mul", {before, f.Read(dtype).As(wide)}), Access::kAny);
  const Routine step = context.Compile(f);
  FormulaBuilder narrow;
  narrow.Write(narrow.Read(wide).As(dtype), Access::kAny);
  const Routine store = context.Compile(narrow);
  const Copier copier(context, wide);
  return [=](Schedule& s) -> Status {
    UF_ASSIGN_OR_RETURN(const size_t axis, ops::ResolveAxis(s.OnHost(1)->IntAt(0), s.Input(0).rank()));
    const int64_t count = s.Input(0).dims[axis];
    const auto in_order = [&](const View& view) {
      return op.reverse ? view.Narrowed(axis, count - 1, count, -1) : view;
    };
    // Entry i is the total of the first i elements.
    const View totals = s.Scratch(wide, s.Input(0).Narrowed(axis, 0, count + 1).dims);
    copier.Add(s, s.Table(Tensor::FromInts(wide, {}, {{adds ? 0 : 1}})), totals.Narrowed(axis, 0, 1));
    s.Add(step, {totals.Narrowed(axis, 0, count), in_order(s.Input(0)), totals.Narrowed(axis, 1, count)});
    s.Add(store, {totals.Narrowed(axis, op.exclusive ? 0 : 1, count), in_order(s.Output(0))});
    return Ok();
  };
}

Result<ScheduleBuilder> Lower(LoweringContext& context) {
  const Node& node = context.node();
  const std::string_view op = node.op;
  if (op.starts_with("Arg")) return ArgReduce(context);
  if (op.starts_with("Cum")) return Accumulate(context);
  if (op == "Hardmax") return Hardmax(context);
  const size_t rank = context.input(0).rank();
  if (op.starts_with("Global")) return Reduce(context, op == "GlobalMaxPool" ? "Max" : "Mean", AxisRange(2, rank));
  UF_ASSIGN_OR_RETURN(const Extents axes,
                      ops::As<ops::Reduce>(node).AxesOf(rank, ops::ListOf(context.Bake(node.input(1)))));
  return Reduce(context, op.substr(std::string_view("Reduce").size()), axes);
}

}  // namespace

const Family kReduce = LoweredFamily<Lower>(
    "reduce",
    "ArgMax ArgMin CumProd CumSum GlobalAveragePool GlobalMaxPool Hardmax ReduceL1 ReduceL2 ReduceLogSum "
    "ReduceLogSumExp ReduceMax ReduceMean ReduceMin ReduceProd ReduceSum ReduceSumSquare",
    FollowInputs);

}  // namespace upflow::cpu
