// Pools from bytes to bytes, as formulas.

#include "backends/cpu/generic/lowering.h"
#include "backends/cpu/generic/patches.h"
#include "backends/cpu/generic/quantize.h"
#include "graph/ops/quantized/pool.h"

namespace upflow::cpu {
namespace {

using enum DType;
using Kind = ops::QuantizedPool::Kind;

Result<ScheduleBuilder> Lower(LoweringContext& context) {
  const Node& node = context.node();
  UF_ASSIGN_OR_RETURN(const auto op, ops::Parse<ops::QuantizedPool>(node));
  const DType from = context.input(0).dtype;
  const DType to = context.output(0).dtype;
  const std::optional<Grid> before = Grid::Of(context.graph(), node, ops::QuantizedPool::kData + 1);
  const std::optional<Grid> after = Grid::Of(context.graph(), node, ops::QuantizedPool::kResultScale);
  if (!before || !after || !ops::Contains(ops::kBytes, from) || !ops::Contains(ops::kBytes, to)) {
    return Unsupported("the kernel for bytes takes bytes with constant scales");
  }
  for (const ValueId parameter : std::span(node.inputs).subspan(1)) context.Bake(parameter);
  std::optional<ops::Pool> pool;
  if (op.kind != Kind::kGlobalAverage) {
    Node spelled = node;
    spelled.op = op.kind == Kind::kMax ? "MaxPool" : "AveragePool";
    ops::AttributeReader read(spelled);
    UF_ASSIGN_OR_RETURN(pool, ops::Pool::Parse(read));
  }

  FormulaBuilder f;
  const bool is_channels_last = context.layout(node.inputs[0]) == Layout::kNhwc;
  const bool folds_columns = !pool && !is_channels_last;
  const Term x = f.Read(from, is_channels_last ? Access::kDense : Access::kAny);
  const auto centred = [&](const Term& bytes) { return bytes.As(kInt32) - f.Read(kInt32, Access::kRepeated); };
  const bool keeps_bytes = op.kind == Kind::kMax && from == to && before == after;
  if (keeps_bytes) {
    f.Write(f.Fold(Combine::kMax, x, folds_columns), Access::kAny);
  } else {
    // A whole image's sum can outgrow the integers that float32 holds.
    const DType wide = pool ? kFloat32 : DType::kFloat64;
    const Term folded = op.kind == Kind::kMax ? centred(f.Fold(Combine::kMax, x, folds_columns)).As(kFloat32)
                                              : f.Fold(Combine::kSum, centred(x).As(wide), folds_columns).As(kFloat32);
    const Term mean = folded / f.Number().As(kFloat32);
    const Term real = mean * f.Read(kFloat32, Access::kRepeated);
    const Term quotient = real / f.Read(kFloat32, Access::kRepeated);
    const Term zero_point = f.Read(kFloat32, Access::kRepeated);
    f.Write(op.rounding == ops::Rounding::kThenShift ? Quantized(quotient, zero_point, to)
                                                     : Quantized(quotient + zero_point, zero_point.Constant(0), to),
            Access::kAny);
  }
  return [=, routine = context.Compile(f)](Schedule& s) {
    const auto number = [&](DType dtype, double value) { return s.Table(Tensor::FromDoubles(dtype, {}, {{value}})); };
    std::vector<View> operands(2);
    if (!keeps_bytes) {
      operands = {{},
                  number(kInt32, before->zero_point),
                  {},
                  number(kFloat32, before->scale),
                  number(kFloat32, after->scale),
                  number(kFloat32, after->zero_point),
                  {}};
    }
    const auto add = [&](const View& windows, int64_t divisor, const View& outputs, ExtentsView axes) {
      operands.front() = windows;
      operands.back() = outputs;
      if (!keeps_bytes) operands[2] = View::Number(op.kind == Kind::kMax ? 1 : divisor);
      s.Add(routine, operands, axes);
    };
    const View data = s.Input(0);
    if (!pool) {
      add(data, CountOf(ExtentsView(data.dims).subspan(2)), s.Output(0), AxisRange(2, data.rank()));
      return Ok();
    }
    for (const Patch& patch : Patch::Cover(pool->window.Resolve(data.dims), pool->count_include_pad)) {
      const View windows = patch.Windows(data, 2);
      add(windows, patch.divisor(), patch.Outputs(s.Output(0), 2), AxisRange(data.rank(), windows.rank()));
    }
    return Ok();
  };
}

}  // namespace

extern const Family kBytePool = LoweredFamily<Lower>("byte-pool", "upflow.QuantizedPool", FollowInputs);

}  // namespace upflow::cpu
