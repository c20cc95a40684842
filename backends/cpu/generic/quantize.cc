// Conversions to and from quantised numbers.

#include "backends/cpu/generic/quantize.h"

#include <algorithm>
#include <cmath>

#include "backends/cpu/generic/families.h"
#include "backends/cpu/generic/lowering.h"
#include "graph/ops/quantized/linear.h"

namespace upflow::cpu {

std::optional<Grid> Grid::Of(const Graph& graph, const Node& node, size_t scale) {
  const Tensor* step = graph.constant(node.input(scale));
  const Tensor* zero_point = graph.constant(node.input(scale + 1));
  if (step == nullptr || step->count() != 1 || step->dtype() != DType::kFloat32) return std::nullopt;
  if (node.input(scale + 1) != kNoValue && (zero_point == nullptr || zero_point->count() != 1)) return std::nullopt;
  // The ratio of two such scales is a normal number too.
  const float number = step->DoubleAt(0);
  if (std::isnan(number) || number < 1e-18F || number > 1e18F) return std::nullopt;
  return Grid{number, zero_point == nullptr ? 0 : static_cast<int32_t>(zero_point->DoubleAt(0))};
}

Term Quantized(const Term& quotient, const Term& zero_point, DType to, bool saturate) {
  if (!IsInteger(to)) return (quotient + zero_point).As(to, saturate);
  const double span = std::ldexp(1, BitsOf(to));
  const double lowest = IsSignedInteger(to) ? -span / 2 : 0;
  const Term shifted = Apply("Round", {quotient}) + zero_point;
  const Term clamped = Clamp(shifted, shifted.Constant(lowest), shifted.Constant(lowest + span - 1));
  // A Cast would go by way of int64, for numbers of any size.
  return clamped.formula->Add({.op = "ToInt32", .dtype = DType::kInt32, .inputs = {clamped.instruction}}).As(to);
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

Result<ScheduleBuilder> Lower(LoweringContext& context) {
  const Node& node = context.node();
  if (IsElementwiseConversion(context.graph(), node))
    return Unsupported("it is left to fuse with elementwise operators");
  context.Require(node.inputs[0], context.layout(node.outputs[0]));
  const bool quantizes = node.Is("QuantizeLinear");
  const DType quantized = quantizes ? context.output(0).dtype : context.input(0).dtype;
  FormulaBuilder f;
  const Term x = f.Read(context.input(0).dtype, Access::kDense);
  const Term scale = f.Read(context.input(1).dtype, ParameterAccess(context));
  const Term zero_point = f.Read(quantized, ParameterAccess(context));
  UF_ASSIGN_OR_RETURN(const Term result, Converted(node, x, scale, zero_point, context.output(0).dtype));
  f.Write(result);
  const ops::LinearConversion conversion =
      quantizes ? ops::LinearConversion(ops::As<ops::QuantizeLinear>(node)) : ops::As<ops::DequantizeLinear>(node);
  return WithParameters(conversion, context.Compile(f), quantized);
}

// Float32 holds every quantised number exactly, except the 32-bit ones.
DType ExactType(DType quantized) { return SizeOf(quantized) < 4 ? kFloat32 : kFloat64; }

Layout LayoutOf(const Planner& planner, const Node& node) { return planner.layout(node.inputs[0]); }

}  // namespace

bool IsElementwiseConversion(const Graph& graph, const Node& node) {
  return std::all_of(node.inputs.begin() + 1, node.inputs.end(), [&](ValueId parameter) {
    if (parameter == kNoValue) return true;
    const Type& type = graph.type(parameter);
    return ProductOf(*type.shape) == 1 && type.rank() <= graph.type(node.inputs[0]).rank();
  });
}

Result<Term> Converted(const Node& node, const Term& x, const Term& scale, const Term& zero_point, DType to) {
  if (node.Is("DequantizeLinear")) {
    const DType exact = ExactType(x.dtype);
    return ((x.As(exact) - zero_point.As(exact)) * scale.As(exact)).As(to);
  }
  const auto op = ops::As<ops::QuantizeLinear>(node);
  const DType precision = op.PrecisionFor(scale.dtype);
  if (!IsFloat(precision)) return Unsupported("no code is generated for dividing in {}", precision);
  const Term quotient = (x.As(precision).Widened() / scale.As(precision).Widened()).As(precision);
  return Quantized(quotient.As(ExactType(to)), zero_point.As(ExactType(to)), to, op.saturate);
}

const Family kQuantize = LoweredFamily<Lower>("quantize", "DequantizeLinear QuantizeLinear", LayoutOf);

}  // namespace upflow::cpu
