// Reductions over sliding windows.

#include "backends/cpu/generic/families.h"
#include "backends/cpu/generic/lowering.h"
#include "backends/cpu/generic/patches.h"
#include "graph/ops/normalization/norm.h"

namespace upflow::cpu {
namespace {

Result<ScheduleBuilder> Pool(LoweringContext& context) {
  if (context.has_output(1)) return Unsupported("no code is generated for the indices of a MaxPool");
  const Node& node = context.node();
  const DType dtype = context.input(0).dtype;
  const auto pool = ops::As<ops::Pool>(node);
  FormulaBuilder f;
  Term x = f.Read(dtype, context.layout(node.inputs[0]) == Layout::kNhwc ? Access::kDense : Access::kAny).Widened();
  if (node.Is("LpPool")) x = Power(Apply("Abs", {x}), pool.p);
  Term result = f.Fold(node.Is("MaxPool") ? Combine::kMax : Combine::kSum, x, /*folds_columns=*/false);
  const Term divisor = f.Number();
  if (node.Is("AveragePool")) result = result / divisor.As(result.dtype);
  if (node.Is("LpPool")) result = Power(result, 1.0 / pool.p);
  f.Write(result.As(dtype), Access::kAny);
  return [pool, routine = context.Compile(f)](Schedule& s) {
    const View data = s.Input(0);
    for (const Patch& patch : Patch::Cover(pool.window.Resolve(data.dims), pool.count_include_pad)) {
      const View windows = patch.Windows(data, 2);
      s.Add(routine, {windows, View::Number(patch.divisor()), patch.Outputs(s.Output(0), 2)},
            AxisRange(data.rank(), windows.rank()));
    }
    return Ok();
  };
}

// Its window slides along the channels.
Result<ScheduleBuilder> Lrn(LoweringContext& context) {
  const DType dtype = context.input(0).dtype;
  const auto lrn = ops::As<ops::Lrn>(context.node());
  FormulaBuilder f;
  const Term squares = f.Fold(Combine::kSum, Power(f.Read(dtype).Widened(), 2), /*folds_columns=*/false);
  const Term base = squares.Constant(lrn.bias) + squares * squares.Constant(double{lrn.alpha} / lrn.size);
  const bool is_positive = lrn.bias > 0 && lrn.alpha >= 0;
  const Term factor =
      is_positive ? Apply("Exp", {Apply("Log", {base}) * base.Constant(-lrn.beta)}) : Power(base, -lrn.beta);
  f.Write((f.Read(dtype).Widened() * factor).As(dtype), Access::kAny);
  return [size = lrn.size, routine = context.Compile(f)](Schedule& s) {
    const View data = s.Input(0);
    const ops::WindowAxis channels = {.input = data.dims[1],
                                      .output = data.dims[1],
                                      .kernel = size,
                                      .stride = 1,
                                      .dilation = 1,
                                      .pad_begin = (size - 1) / 2,
                                      .pad_end = size / 2};
    for (const Patch& patch : Patch::Cover({&channels, 1})) {
      s.Add(routine, {patch.Windows(data, 1), patch.Outputs(data, 1), patch.Outputs(s.Output(0), 1)},
            AxisRange(data.rank(), data.rank() + 1));
    }
    return Ok();
  };
}

Result<ScheduleBuilder> Lower(LoweringContext& context) {
  return context.node().Is("LRN") ? Lrn(context) : Pool(context);
}

}  // namespace

const Family kPool = LoweredFamily<Lower>("pool", "AveragePool LpPool LRN MaxPool", FollowInputs);

}  // namespace upflow::cpu
