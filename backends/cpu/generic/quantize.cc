// Conversions to and from quantised numbers.

#include "backends/cpu/generic/quantize.h"

#include <cmath>

#include "backends/cpu/generic/families.h"
#include "backends/cpu/generic/lowering.h"
#include "graph/ops/quantized/linear.h"

namespace upflow::cpu {

Term Quantized(const Term& quotient, const Term& zero_point, DType to, bool saturate) {
  if (!IsInteger(to)) return (quotient + zero_point).As(to, saturate);
  const double span = std::ldexp(1, BitsOf(to));
  const double lowest = IsSignedInteger(to) ? -span / 2 : 0;
  const Term shifted = Apply("Round", {quotient}) + zero_point;
  return Clamp(shifted, shifted.Constant(lowest), shifted.Constant(lowest + span - 1)).As(to);
}

namespace {

using enum DType;

// The operands of `routine` are the data, the scale, the zero point and the result.
ScheduleBuilder WithParameters(const ops::LinearConversion& conversion, const Routine& routine, DType quantized) {
  return [=](Schedule& s) -> Status {
    using enum ops::Quantization::Granularity;
    const View data = s.Input(0);
    const View scale = s.Input(1);
    UF_ASSIGN_OR_RETURN(const auto op, conversion.Resolve(data.rank(), scale.dims));
    const bool has_zero_point = s.node().input(2) != kNoValue;
    const View zero = s.Table(Tensor::FromInts(quantized, {}, {{0}}));
    const auto add = [&](const auto& elements, const auto& parameters) {
      s.Add(routine,
            {elements(data), parameters(scale), has_zero_point ? parameters(s.Input(2)) : zero, elements(s.Output(0))});
    };
    if (op.granularity != kBlock) {
      const size_t axes_after = op.granularity == kAxis ? data.rank() - op.axis - 1 : 0;
      add(std::identity(),
          [&](const View& list) { return op.granularity == kAxis ? list.Inserted(1, axes_after) : list.Reshaped({}); });
      return Ok();
    }
    const auto add_blocks = [&](int64_t first, int64_t count, int64_t size) {
      add(
          [&](const View& view) {
            return view.Narrowed(op.axis, first * op.block_size, count * size).Blocked(op.axis, count, size);
          },
          [&](const View& view) { return view.Narrowed(op.axis, first, count).Inserted(op.axis + 1); });
    };
    const int64_t whole = data.dims[op.axis] / op.block_size;
    add_blocks(0, whole, op.block_size);
    add_blocks(whole, 1, data.dims[op.axis] % op.block_size);
    return Ok();
  };
}

Access ParameterAccess(const LoweringContext& context) {
  return ProductOf(*context.input(1).shape) == 1 ? Access::kRepeated : Access::kAny;
}

// Float32 holds every quantised number exactly, except the 32-bit ones.
DType ExactType(DType quantized) { return SizeOf(quantized) < 4 ? kFloat32 : kFloat64; }

Result<ScheduleBuilder> Quantize(LoweringContext& context) {
  UF_ASSIGN_OR_RETURN(const auto op, ops::Parse<ops::QuantizeLinear>(context.node()));
  const DType precision = op.PrecisionFor(context.input(1).dtype);
  if (!IsFloat(precision)) return Unsupported("no code is generated for dividing in {}", precision);
  const DType to = context.output(0).dtype;
  FormulaBuilder f;
  const Term x = f.Read(context.input(0).dtype, Access::kDense).As(precision).Widened();
  const Term scale = f.Read(context.input(1).dtype, ParameterAccess(context)).As(precision).Widened();
  const Term zero_point = f.Read(to, ParameterAccess(context)).As(ExactType(to));
  f.Write(Quantized((x / scale).As(precision).As(zero_point.dtype), zero_point, to, op.saturate));
  return WithParameters(op, context.Compile(f), to);
}

Result<ScheduleBuilder> Dequantize(LoweringContext& context) {
  UF_ASSIGN_OR_RETURN(const auto op, ops::Parse<ops::DequantizeLinear>(context.node()));
  const DType from = context.input(0).dtype;
  FormulaBuilder f;
  const Term x = f.Read(from, Access::kDense).As(ExactType(from));
  const Term scale = f.Read(context.input(1).dtype, ParameterAccess(context)).As(x.dtype);
  const Term zero_point = f.Read(from, ParameterAccess(context)).As(x.dtype);
  f.Write(((x - zero_point) * scale).As(context.output(0).dtype));
  return WithParameters(op, context.Compile(f), from);
}

// The operands are the data and its extreme, which zero counts for and NaN does not.
Routine BoundRoutine(LoweringContext& context, Combine combine) {
  FormulaBuilder f;
  const Term x = f.Read(kFloat32, Access::kDense);
  const Term zero = x.Constant(0);
  f.Write(f.Fold(combine, Where(Test(combine == Combine::kMin ? "Less" : "Greater", {x, zero}), x, zero), true));
  return context.Compile(f);
}

Result<ScheduleBuilder> QuantizeDynamically(LoweringContext& context) {
  if (!context.has_output(0) || !context.has_output(1) || !context.has_output(2))
    return Unsupported("an output is absent");
  FormulaBuilder choose;
  const Term lowest = choose.Read(kFloat32, Access::kRepeated);
  const Term span = choose.Read(kFloat32, Access::kRepeated) - lowest;
  const Term step = Where(Test("Greater", {span, span.Constant(0)}), span / span.Constant(UINT8_MAX), span.Constant(1));
  choose.Write(step, Access::kRepeated);
  choose.Write(Quantized(Apply("Neg", {lowest}) / step, step.Constant(0), kUint8), Access::kRepeated);

  FormulaBuilder convert;
  const Term x = convert.Read(kFloat32, Access::kDense);
  const Term scale = convert.Read(kFloat32, Access::kRepeated);
  convert.Write(Quantized(x / scale, convert.Read(kUint8, Access::kRepeated).As(kFloat32), kUint8));

  const Routine routines[] = {BoundRoutine(context, Combine::kMin), BoundRoutine(context, Combine::kMax),
                              context.Compile(choose), context.Compile(convert)};
  return [=](Schedule& s) {
    const auto& [find_lowest, find_highest, choose_parameters, quantize] = routines;
    const View data = s.Input(0);
    const auto bound = [&](const Routine& find) {
      if (CountOf(data.dims) == 0) return s.Table(Tensor::FromInts(kFloat32, {}, {{0}}));
      View extreme = s.Scratch(kFloat32, {});
      s.Add(find, {data, extreme}, AxisRange(0, data.rank()));
      return extreme;
    };
    s.Add(choose_parameters, {bound(find_lowest), bound(find_highest), s.Output(1), s.Output(2)});
    s.Add(quantize, {data, s.Output(1), s.Output(2), s.Output(0)});
    return Ok();
  };
}

Result<ScheduleBuilder> Lower(LoweringContext& context) {
  const Node& node = context.node();
  if (context.has_output(0)) context.Require(node.inputs[0], context.layout(node.outputs[0]));
  if (node.Is("DequantizeLinear")) return Dequantize(context);
  return node.Is("QuantizeLinear") ? Quantize(context) : QuantizeDynamically(context);
}

Layout LayoutOf(const Planner& planner, const Node& node) { return planner.layout(node.inputs[0]); }

}  // namespace

const Family kQuantize =
    LoweredFamily<Lower>("quantize", "DequantizeLinear DynamicQuantizeLinear QuantizeLinear", LayoutOf);

}  // namespace upflow::cpu
