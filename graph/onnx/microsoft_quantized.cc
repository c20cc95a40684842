// Operators on quantised activations. Such an operand is three inputs in a row: the integers, their scale and,
// optionally, their zero point.

#include <algorithm>
#include <iterator>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "graph/onnx/body_writer.h"
#include "graph/onnx/translations.h"
#include "graph/ops/formula.h"
#include "graph/ops/image/window.h"
#include "graph/ops/quantized/operands.h"
#include "graph/ops/quantized/product.h"

namespace upflow::onnx {
namespace {

using Exprs = std::vector<Expr>;

Attributes::Entry Flag(std::string_view name) { return {std::string(name), int64_t{1}}; }

Exprs Join(std::initializer_list<Exprs> parts) {
  Exprs all;
  for (const Exprs& part : parts) all.insert(all.end(), part.begin(), part.end());
  return all;
}

// A scale, and the zero point after it, which by default has the type of `integers`.
Exprs Parameters(BodyWriter& b, size_t scale, Expr integers) {
  const Expr zero_point = b.has_input(scale + 1) ? b.Input(scale + 1) : b.Cast(b.Int(0), b.dtype(integers));
  return {b.Input(scale), zero_point};
}

Exprs Operand(BodyWriter& b, size_t first) {
  return Join({{b.Input(first)}, Parameters(b, first + 1, b.Input(first))});
}

Exprs ResultParameters(BodyWriter& b, size_t scale) { return Parameters(b, scale, b.Input(0)); }

Expr Dequantize(BodyWriter& b, size_t first) { return b.Op("DequantizeLinear", Operand(b, first)); }

Expr Quantize(BodyWriter& b, Expr real, const Exprs& parameters) {
  return b.Op("QuantizeLinear", Join({{real}, parameters}));
}

// They had 16-bit and 4-bit types before ONNX's did.
void TranslateConversion(BodyWriter& b) {
  b.Output(0, b.Op(b.node().op, {b.Input(0), b.Input(1), b.OptionalInput(2)}, b.PassOn({"axis"})));
}

Expr ExactProduct(BodyWriter& b, const Exprs& inputs) {
  return b.Op("upflow.QuantizedMatMul", inputs, {Flag(ops::QuantizedProduct::kExactSums)});
}

void TranslateDynamicQuantizeMatMul(BodyWriter& b) {
  const Exprs left = b.OpWithOutputs("DynamicQuantizeLinear", {Widened(b, b.Input(0))}, 3);
  const Exprs right = {b.Input(1), Widened(b, b.Input(2)), b.OptionalInput(3)};
  OutputLikeInput(b, ExactProduct(b, Join({left, right, {{}, {}, Widened(b, b.OptionalInput(4))}})));
}

void TranslateMatMulIntegerToFloat(BodyWriter& b) {
  b.Output(0, ExactProduct(b, {b.Input(0),
                               b.Input(2),
                               b.OptionalInput(4),
                               b.Input(1),
                               b.Input(3),
                               b.OptionalInput(5),
                               {},
                               {},
                               b.OptionalInput(6)}));
}

// The bias is int32, in the scale of the product. Without a zero point the result is float, if still divided by a
// scale.
void TranslateQGemm(BodyWriter& b) {
  const auto matrix = [&](size_t input, std::string_view transposed) {
    return b.read().Flag(transposed) ? b.Transpose(b.Input(input), {1, 0}) : b.Input(input);
  };
  const Exprs left = {matrix(0, "transA"), Times(b, b.Input(1), b.read().Float("alpha", 1)), b.Input(2)};
  Exprs right = {matrix(3, "transB"), b.Input(4), b.Input(5)};
  const Exprs result = b.has_input(8) ? ResultParameters(b, 7) : Exprs(2);
  if (b.has_input(7) && !b.has_input(8)) right[1] = b.Op("Div", {right[1], b.Input(7)});
  b.Output(0, ExactProduct(b, Join({left, right, result, {b.OptionalInput(6)}})));
}

// Attention, whose projection is quantised.
void TranslateQAttention(BodyWriter& b) {
  for (const char* name : {"do_rotary", "past_present_share_buffer"}) b.RequireDefault(name, 0);
  const Expr all = ExactProduct(
      b, {b.Input(0), b.Input(3), b.OptionalInput(6), b.Input(1), b.Input(4), b.OptionalInput(7), {}, {}, b.Input(2)});
  const int64_t width = b.FixedExtent(all, -1);
  if (width % 3 != 0) b.Fail(InvalidModel("the weights have {} columns, which are not three equal parts", width));
  Exprs inputs = b.OpWithOutputs("Split", {all}, 3, {{"axis", -1}, {"num_outputs", 3}});
  inputs.insert(inputs.end(), {{}, b.OptionalInput(5), {}});
  if (b.has_input(8)) inputs.insert(inputs.end(), {b.Pick(b.Input(8), 0, 0), b.Pick(b.Input(8), 0, 1)});
  const Exprs results =
      b.Expand("com.microsoft.MultiHeadAttention", inputs, b.has_input(8) || b.wants_output(1) ? 3 : 1,
               b.PassOn({"mask_filter_value", "num_heads", "scale", "unidirectional"}));
  b.Output(0, results[0]);
  if (!b.wants_output(1)) return;
  b.Output(1, b.List({b.Op("Unsqueeze", {results[1], b.Ints({0})}), b.Op("Unsqueeze", {results[2], b.Ints({0})})}));
}

// The weights are transposed, and have one scale for each direction or for each of its gates' rows.
void TranslateDynamicQuantizeLstm(BodyWriter& b) {
  Exprs inputs = {b.Input(0), b.Transpose(b.Input(1), {0, 2, 1}), b.Transpose(b.Input(2), {0, 2, 1})};
  for (size_t input = 3; input < 8; ++input) inputs.push_back(b.OptionalInput(input));
  for (size_t input = 8; input < 12; ++input) inputs.push_back(b.Reshape(b.Input(input), {0, -1, 1}));
  const Exprs results = b.OpWithOutputs("upflow.QuantizedLSTM", inputs, std::max<size_t>(b.node().outputs.size(), 1),
                                        b.PassOn({"activation_alpha", "activation_beta", "activations", "clip",
                                                  "direction", "hidden_size", "input_forget"}));
  for (size_t index = 0; index < results.size(); ++index) b.Output(index, results[index]);
}

void OutputBinary(BodyWriter& b, std::string_view op) {
  b.Output(0, b.Op(op, Join({Operand(b, 0), Operand(b, 3), ResultParameters(b, 6)}), {Flag(ops::kRoundsAfterShift)}));
}

void TranslateQLinearAdd(BodyWriter& b) { OutputBinary(b, "upflow.QuantizedAdd"); }

void TranslateQLinearMul(BodyWriter& b) { OutputBinary(b, "upflow.QuantizedMul"); }

void TranslateQLinearSigmoid(BodyWriter& b) {
  b.Output(0, Quantize(b, b.Op("Sigmoid", {Dequantize(b, 0)}), ResultParameters(b, 3)));
}

void TranslateQLinearLeakyRelu(BodyWriter& b) {
  b.Output(0, Quantize(b, b.Op("LeakyRelu", {Dequantize(b, 0)}, b.PassOn({"alpha"})), ResultParameters(b, 3)));
}

void TranslateQLinearWhere(BodyWriter& b) {
  const Expr chosen = b.Op("Where", {b.Input(0), Dequantize(b, 1), Dequantize(b, 4)});
  b.Output(0, Quantize(b, chosen, Parameters(b, 7, b.Input(1))));
}

// Before opset 13, Softmax treats the axes from "axis" on as one. The probabilities count in steps of 1 / floor(1 /
// scale).
void TranslateQLinearSoftmax(BodyWriter& b) {
  const int64_t axis = b.read().Int("axis", -1);
  const Expr x = Dequantize(b, 0);
  const Expr real =
      b.read().Int("opset") >= 13
          ? b.Op("Softmax", {x}, {{"axis", axis}})
          : b.Op("Reshape", {b.Op("Softmax", {b.Op("Flatten", {x}, {{"axis", axis}})}), b.Op("Shape", {x})});
  Exprs result = ResultParameters(b, 3);
  result[0] = b.Op("Div", {b.Real(1), b.Op("Floor", {b.Op("Div", {b.Real(1), result[0]})})});
  b.Output(0, Quantize(b, real, result));
}

// The result's scale and zero point come first.
void TranslateQLinearConcat(BodyWriter& b) {
  Exprs inputs = {b.Input(0), b.Input(1)};
  for (size_t first = 2; b.has_input(first); first += 3)
    std::ranges::copy(Operand(b, first), std::back_inserter(inputs));
  b.Output(0, b.Op("upflow.QuantizedConcat", inputs, b.PassOn({"axis"})));
}

// Moves the channels from the last axis to the second, or back.
Expr MoveChannels(BodyWriter& b, Expr x, bool to_last) {
  Extents order(b.RankOf(x));
  if (order.size() < 3) return x;
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin() + 1, to_last ? order.begin() + 2 : order.end() - 1, order.end());
  return b.Transpose(x, std::move(order));
}

// Gives `compute` input 0 with its channels first.
template <class Compute>
void OutputImage(BodyWriter& b, bool channels_last, const Compute& compute) {
  const Expr y = compute(channels_last ? MoveChannels(b, b.Input(0), /*to_last=*/false) : b.Input(0));
  b.Output(0, channels_last ? MoveChannels(b, y, /*to_last=*/true) : y);
}

Expr Pool(BodyWriter& b, Expr x, BodyWriter::Settings settings) {
  return b.Op("upflow.QuantizedPool", Join({{x}, Parameters(b, 1, x), ResultParameters(b, 3)}), std::move(settings));
}

Expr GlobalAverage(BodyWriter& b, Expr x) { return Pool(b, x, {{"pool", "GlobalAveragePool"}}); }

void TranslateQLinearGlobalAveragePool(BodyWriter& b) {
  OutputImage(b, b.read().Flag("channels_last"), [&](Expr x) { return GlobalAverage(b, x); });
}

bool CoversImage(const ops::Window& window, const Type& image) {
  const Extents none(window.rank());
  return image.shape && image.rank() == window.rank() + 2 && window.auto_pad == ops::AutoPad::kExplicit &&
         window.pads_begin == none && window.pads_end == none &&
         std::equal(window.kernel.begin(), window.kernel.end(), image.shape->begin() + 2);
}

Expr Average(BodyWriter& b, Expr x) {
  BodyWriter::Settings settings =
      b.PassOn({"auto_pad", "ceil_mode", "count_include_pad", "kernel_shape", "pads", "strides"});
  const Result<ops::Pool> pool = ops::Pool::Parse(b.read());
  if (!pool.ok()) {
    b.Fail(pool.status());
    return {};
  }
  const ops::Window& window = pool->window;
  if (CoversImage(window, b.type(x))) return GlobalAverage(b, x);
  settings.push_back(Flag(ops::kRoundsAfterShift));
  const Expr y = Pool(b, x, settings);
  if (!window.ceil_mode || !pool->count_include_pad || window.auto_pad != ops::AutoPad::kExplicit) return y;

  // Unlike AveragePool, this also counts what overhangs the padding. So that is made part of the image.
  Extents pads(window.rank() + 4);
  for (size_t axis = 0; axis < window.rank(); ++axis) {
    pads.push_back(std::min(window.strides[axis], window.kernel[axis]) - 1);
  }
  const Expr padded = Pool(b, b.Op("Pad", {x, b.Ints(pads), b.Reshape(Parameters(b, 1, x)[1], {})}), settings);
  return b.Op("Slice", {padded, b.Ints(Extents(window.rank() + 2)), b.Op("Shape", {y})});
}

void TranslateQLinearAveragePool(BodyWriter& b) {
  OutputImage(b, b.read().Flag("channels_last"), [&](Expr x) { return Average(b, x); });
}

void TranslateNhwcMaxPool(BodyWriter& b) {
  OutputImage(b, /*channels_last=*/true, [&](Expr x) {
    return b.Op("MaxPool", {x}, b.PassOn({"auto_pad", "ceil_mode", "dilations", "kernel_shape", "pads", "strides"}));
  });
}

void TranslateQLinearConv(BodyWriter& b) {
  OutputImage(b, b.read().Flag("channels_last"), [&](Expr x) {
    return b.Op("QLinearConv",
                Join({{x}, Parameters(b, 1, x), Operand(b, 3), ResultParameters(b, 6), {b.OptionalInput(8)}}),
                b.PassOn({"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"}));
  });
}

constexpr Translation kOps[] = {
    {"DequantizeLinear", TranslateConversion},
    {"DynamicQuantizeLSTM", TranslateDynamicQuantizeLstm},
    {"DynamicQuantizeMatMul", TranslateDynamicQuantizeMatMul},
    {"MatMulIntegerToFloat", TranslateMatMulIntegerToFloat},
    {"NhwcMaxPool", TranslateNhwcMaxPool},
    {"QAttention", TranslateQAttention},
    {"QGemm", TranslateQGemm},
    {"QLinearAdd", TranslateQLinearAdd},
    {"QLinearAveragePool", TranslateQLinearAveragePool},
    {"QLinearConcat", TranslateQLinearConcat},
    {"QLinearConv", TranslateQLinearConv},
    {"QLinearGlobalAveragePool", TranslateQLinearGlobalAveragePool},
    {"QLinearLeakyRelu", TranslateQLinearLeakyRelu},
    {"QLinearMul", TranslateQLinearMul},
    {"QLinearSigmoid", TranslateQLinearSigmoid},
    {"QLinearSoftmax", TranslateQLinearSoftmax},
    {"QLinearWhere", TranslateQLinearWhere},
    {"QuantizeLinear", TranslateConversion},
};

}  // namespace

std::span<const Translation> QuantizedTranslations() { return kOps; }

}  // namespace upflow::onnx
