// A quantised operand is three inputs in a row: the integers, their scale and, optionally, their zero point.

#include "graph/ir/graph.h"
#include "graph/onnx/body_writer.h"
#include "graph/onnx/microsoft.h"
#include "graph/ops/quantization.h"

namespace upflow::onnx {
namespace {

Expr Dequantize(BodyWriter& b, size_t operand) {
  return b.Op("DequantizeLinear", {b.Input(operand), b.Input(operand + 1), b.OptionalInput(operand + 2)});
}

// The result's zero point follows its scale. Without one, the result has the type of input 0.
void OutputQuantized(BodyWriter& b, Expr real, size_t scale) {
  const auto dtype = static_cast<int64_t>(b.dtype(b.Input(b.has_input(scale + 1) ? scale + 1 : 0)));
  b.Output(0, b.Op("QuantizeLinear", {real, b.Input(scale), b.OptionalInput(scale + 1)}, {{"output_dtype", dtype}}));
}

void TranslateUnary(BodyWriter& b, std::string_view op, BodyWriter::Settings attributes = {}) {
  OutputQuantized(b, b.Op(op, {Dequantize(b, 0)}, std::move(attributes)), 3);
}

void TranslateBinary(BodyWriter& b, std::string_view op) {
  OutputQuantized(b, b.Op(op, {Dequantize(b, 0), Dequantize(b, 3)}), 6);
}

Expr Rescale(BodyWriter& b, Expr sums, Expr left_scale, Expr right_scale) {
  return b.Op("Mul", {b.Op("CastLike", {sums, left_scale}), b.Op("Mul", {left_scale, right_scale})});
}

// The first `count` fields of each row's bytes, low bits first. No step gives more elements than it is given, so
// constant folding takes them all.
Expr Unpack(BodyWriter& b, Expr packed, int64_t rows, int64_t bits, int64_t count) {
  const auto byte = [&](int64_t value) { return b.Cast(b.Int(value), DType::kUint8); };
  const Expr bytes = b.Reshape(packed, {rows, -1, 1});
  std::vector<Expr> fields;
  for (int64_t shift = 0; shift < 8; shift += bits) {
    const Expr shifted = shift == 0 ? bytes : b.Op("BitShift", {bytes, byte(shift)}, {{"direction", "RIGHT"}});
    fields.push_back(shift + bits == 8 ? shifted : b.Op("BitwiseAnd", {shifted, byte((1 << bits) - 1)}));
  }
  const Expr all = b.Reshape(b.Op("Concat", fields, {{"axis", 2}}), {rows, -1});
  return b.Cast(b.Slice(all, 1, b.Ints({0}), b.Ints({count})), b.dtype(b.Input(0)));
}

// Writers differ in the shapes that they give the operands, and in the type of the zero points.
void TranslateMatMulNBits(BodyWriter& b) {
  BodyWriter::Settings settings = b.PassOn({"K", "N", "block_size"});
  settings.push_back({"bits", b.read().Int("bits", 4)});
  b.RequireDefault("weight_prepacked", 0);
  b.read().Ignore({"accuracy_level"});  // It only permits less accuracy.
  Attributes attributes;
  for (const auto& [name, value] : settings) attributes.Set(name, value);
  const Result<ops::BlockQuantizedMatMul> op = ops::BlockQuantizedMatMul::Parse(attributes);
  if (!op.ok()) return b.Fail(op.status());
  const auto per_block = [&](size_t input) { return b.Reshape(b.Input(input), {op->columns, op->blocks()}); };
  std::vector<Expr> operands = {b.Input(0), b.Reshape(b.Input(1), {op->columns, op->blocks(), op->block_bytes()}),
                                per_block(2)};
  if (b.has_input(3)) {
    operands.push_back(b.dtype(b.Input(3)) == DType::kUint8 ? Unpack(b, b.Input(3), op->columns, op->bits, op->blocks())
                                                            : per_block(3));
  }
  const Expr product =
      b.Op(fmt::format("{}.{}", kUpflowDomain, ops::BlockQuantizedMatMul::kName), operands, std::move(settings));
  b.Output(0, b.AddIfPresent(product, b.OptionalInput(5)));
}

void TranslateDynamicQuantizeMatMul(BodyWriter& b) {
  const std::vector<Expr> left = b.OpWithOutputs("DynamicQuantizeLinear", {b.Input(0)}, 3);
  const Expr sums = b.Op("MatMulInteger", {left[0], b.Input(1), left[2], b.OptionalInput(3)});
  b.Output(0, b.AddIfPresent(Rescale(b, sums, left[1], b.Input(2)), b.OptionalInput(4)));
}

void TranslateMatMulIntegerToFloat(BodyWriter& b) {
  const Expr sums = b.Op("MatMulInteger", {b.Input(0), b.Input(1), b.OptionalInput(4), b.OptionalInput(5)});
  b.Output(0, b.AddIfPresent(Rescale(b, sums, b.Input(2), b.Input(3)), b.OptionalInput(6)));
}

// The bias is int32, in the scale of the product. Without a scale for the result, that is float.
void TranslateQGemm(BodyWriter& b) {
  const auto operand = [&](size_t input, std::string_view transposed) {
    return b.read().Int(transposed, 0) != 0 ? b.Op("Transpose", {b.Input(input)}) : b.Input(input);
  };
  const Expr sums = b.Op("MatMulInteger", {operand(0, "transA"), operand(3, "transB"), b.Input(2), b.Input(5)});
  const Expr left_scale = b.Op("Mul", {b.Real(b.read().Float("alpha", 1)), b.Input(1)});
  const Expr real = Rescale(b, b.AddIfPresent(sums, b.OptionalInput(6)), left_scale, b.Input(4));
  if (b.has_input(7)) {
    OutputQuantized(b, real, 7);
  } else {
    b.Output(0, real);
  }
}

void TranslateQLinearAdd(BodyWriter& b) { TranslateBinary(b, "Add"); }

void TranslateQLinearMul(BodyWriter& b) { TranslateBinary(b, "Mul"); }

void TranslateQLinearSigmoid(BodyWriter& b) { TranslateUnary(b, "Sigmoid"); }

void TranslateQLinearLeakyRelu(BodyWriter& b) { TranslateUnary(b, "LeakyRelu", b.PassOn({"alpha"})); }

void TranslateQLinearGlobalAveragePool(BodyWriter& b) {
  b.RequireDefault("channels_last", 0);
  TranslateUnary(b, "GlobalAveragePool");
}

void TranslateQLinearAveragePool(BodyWriter& b) {
  b.RequireDefault("channels_last", 0);
  TranslateUnary(b, "AveragePool",
                 b.PassOn({"auto_pad", "ceil_mode", "count_include_pad", "kernel_shape", "pads", "strides"}));
}

// Before opset 13, Softmax treats the axes from "axis" on as one.
void TranslateQLinearSoftmax(BodyWriter& b) {
  const int64_t axis = b.read().Int("axis", -1);
  if (b.read().Int("opset") >= 13) {
    TranslateUnary(b, "Softmax", {{"axis", axis}});
    return;
  }
  const Expr rows = b.Op("Softmax", {b.Op("Flatten", {Dequantize(b, 0)}, {{"axis", axis}})});
  OutputQuantized(b, b.Op("Reshape", {rows, b.Op("Shape", {b.Input(0)})}), 3);
}

// The result's scale and zero point come first.
void TranslateQLinearConcat(BodyWriter& b) {
  std::vector<Expr> parts;
  for (size_t operand = 2; b.has_input(operand); operand += 3) parts.push_back(Dequantize(b, operand));
  OutputQuantized(b, b.Op("Concat", parts, b.PassOn({"axis"})), 0);
}

constexpr MicrosoftOp kOps[] = {
    {"DynamicQuantizeMatMul", TranslateDynamicQuantizeMatMul},
    {"MatMulIntegerToFloat", TranslateMatMulIntegerToFloat},
    {"MatMulNBits", TranslateMatMulNBits},
    {"QGemm", TranslateQGemm},
    {"QLinearAdd", TranslateQLinearAdd},
    {"QLinearAveragePool", TranslateQLinearAveragePool},
    {"QLinearConcat", TranslateQLinearConcat},
    {"QLinearGlobalAveragePool", TranslateQLinearGlobalAveragePool},
    {"QLinearLeakyRelu", TranslateQLinearLeakyRelu},
    {"QLinearMul", TranslateQLinearMul},
    {"QLinearSigmoid", TranslateQLinearSigmoid},
    {"QLinearSoftmax", TranslateQLinearSoftmax},
};

}  // namespace

std::span<const MicrosoftOp> QuantizedTranslations() { return kOps; }

}  // namespace upflow::onnx
