// A quantised operand is three inputs in a row: the integers, their scale and, optionally, their zero point.

#include "graph/onnx/microsoft.h"

namespace upflow::onnx {
namespace {

using Name = BodyWriter::Name;

Name Dequantize(BodyWriter& b, size_t operand) {
  return b.Op("DequantizeLinear", {b.Input(operand), b.Input(operand + 1), b.OptionalInput(operand + 2)});
}

// The result's zero point follows its scale. Without one, the result has the type of input 0.
void OutputQuantized(BodyWriter& b, const Name& real, size_t scale) {
  const auto dtype = static_cast<int64_t>(b.dtype(b.has_input(scale + 1) ? scale + 1 : 0));
  b.Output(0, b.Op("QuantizeLinear", {real, b.Input(scale), b.OptionalInput(scale + 1)}, {{"output_dtype", dtype}}));
}

void DefineUnary(BodyWriter& b, std::string op, BodyWriter::Settings attributes = {}) {
  OutputQuantized(b, b.Op(std::move(op), {Dequantize(b, 0)}, std::move(attributes)), 3);
}

void DefineBinary(BodyWriter& b, std::string op) {
  OutputQuantized(b, b.Op(std::move(op), {Dequantize(b, 0), Dequantize(b, 3)}), 6);
}

Name Rescale(BodyWriter& b, const Name& sums, const Name& left_scale, const Name& right_scale) {
  return b.Op("Mul", {b.Op("CastLike", {sums, left_scale}), b.Op("Mul", {left_scale, right_scale})});
}

// [rows, bytes] to [rows, bytes * 8 / bits], with the low bits of each byte first.
Name Unpack(BodyWriter& b, const Name& bytes, int64_t rows, int64_t bits) {
  std::vector<int64_t> fields;
  for (int64_t byte = 0; byte <= UINT8_MAX; ++byte) {
    for (int64_t shift = 0; shift < 8; shift += bits) fields.push_back(byte >> shift & ((1 << bits) - 1));
  }
  const Name table = b.Cast(b.Constant(Tensor::FromInts(DType::kUint8, {UINT8_MAX + 1, 8 / bits}, fields)), b.dtype());
  return b.Reshape(b.Op("Gather", {table, b.Cast(bytes, DType::kInt32)}), {rows, -1});
}

}  // namespace

// The weights are [N, K], in blocks along K that each have a scale and a zero point.
void DefineMatMulNBits(BodyWriter& b) {
  const int64_t depth = b.CountAttribute("K");
  const int64_t columns = b.CountAttribute("N");
  const int64_t block_size = b.CountAttribute("block_size");
  const int64_t bits = b.IntAttribute("bits", 4);
  b.IgnoreAttributes({"accuracy_level"});  // It only permits less accuracy.
  if (bits != 2 && bits != 4 && bits != 8) {
    b.Fail(Unsupported("bits is {}, but must be 2, 4 or 8", bits));
    return;
  }
  const int64_t blocks = (depth + block_size - 1) / block_size;
  const auto first = [&](const Name& rows, int64_t count) { return b.Slice(rows, 1, b.Ints({0}), b.Ints({count})); };
  Name zero_points = b.OptionalInput(3);
  if (b.dtype(3) == DType::kUint8) zero_points = first(Unpack(b, zero_points, columns, bits), blocks);
  zero_points = zero_points.empty() ? b.Real(1 << (bits - 1), b.dtype()) : b.Reshape(zero_points, {columns, blocks, 1});

  Name weights = b.Reshape(Unpack(b, b.Input(1), columns, bits), {columns, blocks, block_size});
  weights = b.Op("Mul", {b.Op("Sub", {weights, zero_points}), b.Reshape(b.Input(2), {columns, blocks, 1})});
  weights = b.Reshape(weights, {columns, -1});
  if (blocks * block_size != depth) weights = first(weights, depth);
  b.Output(0, b.AddIfPresent(b.Op("MatMul", {b.Input(0), b.Op("Transpose", {weights})}), b.OptionalInput(5)));
}

void DefineDynamicQuantizeMatMul(BodyWriter& b) {
  const std::vector<Name> left = b.OpWithOutputs("DynamicQuantizeLinear", {b.Input(0)}, 3);
  const Name sums = b.Op("MatMulInteger", {left[0], b.Input(1), left[2], b.OptionalInput(3)});
  b.Output(0, b.AddIfPresent(Rescale(b, sums, left[1], b.Input(2)), b.OptionalInput(4)));
}

void DefineMatMulIntegerToFloat(BodyWriter& b) {
  const Name sums = b.Op("MatMulInteger", {b.Input(0), b.Input(1), b.OptionalInput(4), b.OptionalInput(5)});
  b.Output(0, b.AddIfPresent(Rescale(b, sums, b.Input(2), b.Input(3)), b.OptionalInput(6)));
}

// The bias is int32, in the scale of the product. Without a scale for the result, that is float.
void DefineQGemm(BodyWriter& b) {
  const auto operand = [&](size_t input, std::string_view transposed) {
    return b.IntAttribute(transposed, 0) != 0 ? b.Op("Transpose", {b.Input(input)}) : b.Input(input);
  };
  const Name sums = b.Op("MatMulInteger", {operand(0, "transA"), operand(3, "transB"), b.Input(2), b.Input(5)});
  const Name left_scale = b.Op("Mul", {b.Real(b.FloatAttribute("alpha", 1)), b.Input(1)});
  const Name real = Rescale(b, b.AddIfPresent(sums, b.OptionalInput(6)), left_scale, b.Input(4));
  if (b.has_input(7)) {
    OutputQuantized(b, real, 7);
  } else {
    b.Output(0, real);
  }
}

void DefineQLinearAdd(BodyWriter& b) { DefineBinary(b, "Add"); }

void DefineQLinearMul(BodyWriter& b) { DefineBinary(b, "Mul"); }

void DefineQLinearSigmoid(BodyWriter& b) { DefineUnary(b, "Sigmoid"); }

void DefineQLinearLeakyRelu(BodyWriter& b) { DefineUnary(b, "LeakyRelu", b.PassOn({"alpha"})); }

void DefineQLinearGlobalAveragePool(BodyWriter& b) { DefineUnary(b, "GlobalAveragePool"); }

void DefineQLinearAveragePool(BodyWriter& b) {
  DefineUnary(b, "AveragePool",
              b.PassOn({"auto_pad", "ceil_mode", "count_include_pad", "kernel_shape", "pads", "strides"}));
}

// Before opset 13, Softmax treats the axes from "axis" on as one.
void DefineQLinearSoftmax(BodyWriter& b) {
  const int64_t axis = b.IntAttribute("axis", -1);
  if (b.IntAttribute("opset") >= 13) {
    DefineUnary(b, "Softmax", {{"axis", axis}});
    return;
  }
  const Name rows = b.Op("Softmax", {b.Op("Flatten", {Dequantize(b, 0)}, {{"axis", axis}})});
  OutputQuantized(b, b.Op("Reshape", {rows, b.Op("Shape", {b.Input(0)})}), 3);
}

// The result's scale and zero point come first.
void DefineQLinearConcat(BodyWriter& b) {
  std::vector<Name> parts;
  for (size_t operand = 2; b.has_input(operand); operand += 3) parts.push_back(Dequantize(b, operand));
  OutputQuantized(b, b.Op("Concat", std::move(parts), b.PassOn({"axis"})), 0);
}

}  // namespace upflow::onnx
