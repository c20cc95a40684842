#include "graph/ops/quantized/operands.h"

#include <algorithm>
#include <string>
#include <utility>

namespace upflow::ops {

Rounding ReadRounding(AttributeReader& read) {
  return read.Flag(kRoundsAfterShift) ? Rounding::kAfterShift : Rounding::kThenShift;
}

Builder::Settings ReadSettings(AttributeReader& read, std::initializer_list<std::string_view> names) {
  Builder::Settings settings;
  for (const std::string_view name : names) {
    if (const Attribute* value = read.Find(name)) settings.push_back({std::string(name), *value});
  }
  return settings;
}

Status CheckOperand(const InferContext& context, size_t first) {
  for (const size_t input : {first, first + 1}) {
    if (!context.has_input(input)) return InvalidModel("input {} is missing, but is required", input);
  }
  UF_RETURN_IF_ERROR(RequireSameDType(context, {first, first + 2}, kNarrowIntegers));
  return RequireDType(context, first + 1, kScaleTypes);
}

Status CheckPerTensorOperand(const InferContext& context, size_t first) {
  UF_RETURN_IF_ERROR(CheckOperand(context, first));
  UF_RETURN_IF_ERROR(RequireDType(context, first + 1, DTypes(DType::kFloat32)));
  UF_RETURN_IF_ERROR(RequireScalar(context, first + 1));
  return RequireScalar(context, first + 2);
}

Result<DType> ResultType(const InferContext& context, size_t scale, DType real) {
  if (context.has_input(scale) != context.has_input(scale + 1)) {
    return InvalidModel("a quantised result needs both its scale and its zero point");
  }
  if (!context.has_input(scale)) return real;
  UF_RETURN_IF_ERROR(RequireDType(context, scale, DTypes(DType::kFloat32)));
  UF_RETURN_IF_ERROR(RequireDType(context, scale + 1, kNarrowIntegers));
  UF_RETURN_IF_ERROR(RequireScalar(context, scale));
  UF_RETURN_IF_ERROR(RequireScalar(context, scale + 1));
  return context.input(scale + 1).dtype;
}

Result<Types> InferOnReals(const InferContext& context, std::string_view op, const Builder::Settings& settings,
                           const std::vector<size_t>& inputs) {
  Node node{.op = std::string(op), .opset = Builder::kOpset, .outputs = context.node.outputs};
  for (const auto& [name, value] : settings) node.attributes.Set(name, value);
  Types reals(inputs.size());
  std::vector<Operand> operands(inputs.size());
  for (size_t at = 0; at < inputs.size(); ++at) {
    node.inputs.push_back(context.node.input(inputs[at]));
    if (!context.has_input(inputs[at])) continue;
    operands[at] = context.operands[inputs[at]];
    if (!Contains(kNarrowIntegers, operands[at].type->dtype)) continue;
    reals[at] = {.dtype = DType::kFloat32, .shape = operands[at].type->shape};
    operands[at] = {.type = &reals[at]};
  }
  return Infer(*FindOp(node), {node, operands, context.new_symbol, context.on_equal});
}

Result<Types> InferRequantized(const InferContext& context, std::string_view op, const Builder::Settings& settings,
                               const std::vector<size_t>& inputs, size_t scale) {
  UF_ASSIGN_OR_RETURN(const DType dtype, ResultType(context, scale));
  UF_ASSIGN_OR_RETURN(Types types, InferOnReals(context, op, settings, inputs));
  return Single(dtype, std::move(types[0].shape));
}

Expr Dequantized(Builder& b, size_t first, std::optional<int64_t> axis) {
  Builder::Settings settings;
  if (axis && b.RankOf(b.Input(first + 1)) > 0) settings.push_back({"axis", *axis});
  return b.Op("DequantizeLinear", {b.Input(first), b.Input(first + 1), b.Input(first + 2)}, std::move(settings));
}

Expr Requantized(Builder& b, Expr real, size_t scale, Rounding rounding) {
  if (!b.has_input(scale)) return real;
  const Expr zero_point = b.Input(scale + 1);
  const std::optional<Tensor> known = b.constant(zero_point);
  if (rounding == Rounding::kThenShift || (known && known->IntAt(0) % 2 == 0)) {
    return b.Op("QuantizeLinear", {real, b.Input(scale), zero_point});
  }
  const Expr steps = b.Op("Div", {real, b.Reshape(b.Input(scale), {})});
  const Expr shifted = b.Op("Add", {steps, b.Reshape(b.Cast(zero_point, DType::kFloat32), {})});
  return b.Op("QuantizeLinear", {shifted, b.Real(1), b.Cast(b.Int(0), b.dtype(zero_point))});
}

Expr UnpackFields(Builder& b, Expr bytes, int64_t bits, int64_t count) {
  const auto byte = [&](int64_t value) { return b.Constant(Tensor::FromInts(DType::kUint8, {}, {&value, 1})); };
  const int64_t width = b.FixedExtent(bytes, -1) * 8 / bits;
  if (width < count) b.Fail(InvalidModel("a row of packed bytes holds {} numbers, but {} are needed", width, count));
  const Expr column = b.Op("Unsqueeze", {bytes, b.Ints({-1})});
  std::vector<Expr> fields;
  for (int64_t shift = 0; shift < 8; shift += bits) {
    const Expr shifted = shift == 0 ? column : b.Op("BitShift", {column, byte(shift)}, {{"direction", "RIGHT"}});
    fields.push_back(shift + bits == 8 ? shifted : b.Op("BitwiseAnd", {shifted, byte((1 << bits) - 1)}));
  }
  std::vector<int64_t> shape(std::max<int64_t>(b.RankOf(bytes), 1));
  shape.back() = width;
  const Expr all = b.Reshape(b.Op("Concat", fields, {{"axis", -1}}), shape);
  return width == count ? all : b.Slice(all, -1, b.Ints({0}), b.Ints({count}));
}

}  // namespace upflow::ops
