// What ONNX Runtime's optimisers make of products and activations. Devices fuse the pieces again in their own ways.

#include <algorithm>
#include <numeric>
#include <string>
#include <utility>
#include <vector>

#include "graph/onnx/body_writer.h"
#include "graph/onnx/translations.h"
#include "graph/ops/formula.h"

namespace upflow::onnx {
namespace {

void TranslateGelu(BodyWriter& b) { b.Output(0, b.Op("Gelu", {b.Input(0)})); }

void OutputGelu(BodyWriter& b, Expr bias, const std::string& approximate) {
  const Expr x = bias ? b.Op("Add", {Widened(b, b.Input(0)), Widened(b, bias)}) : b.Input(0);
  OutputLikeInput(b, b.Op("Gelu", {x}, {{"approximate", approximate}}));
}

void TranslateBiasGelu(BodyWriter& b) { OutputGelu(b, b.Input(1), "none"); }

void TranslateFastGelu(BodyWriter& b) { OutputGelu(b, b.OptionalInput(1), "tanh"); }

// An argument that overflows gives the sigmoid's limit, so this needs no wider type.
void TranslateQuickGelu(BodyWriter& b) {
  const Expr x = b.Input(0);
  b.Output(0, b.Op("Mul", {x, b.Op("Sigmoid", {Times(b, x, b.read().Float("alpha", 1.702F))})}));
}

Expr ConvActivation(BodyWriter& b, Expr x) {
  const std::string name = b.read().String("activation", "");
  const std::vector<float> given = b.read().Floats("activation_params");
  const auto parameter = [&](size_t index, size_t count) {
    if (given.size() == count) return given[index];
    b.Fail(InvalidModel("activation_params has {} numbers, but {} takes {}", given.size(), name, count));
    return 0.0F;
  };
  if (name.empty()) return x;
  if (name == "Relu" || name == "Sigmoid" || name == "Tanh" || name == "HardSwish") return b.Op(name, {x});
  if (name == "LeakyRelu") return b.Op(name, {x}, {{"alpha", parameter(0, 1)}});
  if (name == "HardSigmoid") return b.Op(name, {x}, {{"alpha", parameter(0, 2)}, {"beta", parameter(1, 2)}});
  if (name == "Clip") return b.Op(name, {x, b.Real(parameter(0, 2), b.dtype(x)), b.Real(parameter(1, 2), b.dtype(x))});
  b.Fail(Unsupported("the activation \"{}\" is not supported", name));
  return {};
}

// Input 3 is added before the activation.
void TranslateFusedConv(BodyWriter& b) {
  const Expr maps = b.Op("Conv", {b.Input(0), b.Input(1), b.OptionalInput(2)},
                         b.PassOn({"auto_pad", "dilations", "group", "kernel_shape", "pads", "strides"}));
  b.Output(0, ConvActivation(b, b.AddIfPresent(maps, b.OptionalInput(3))));
}

// The activation's own attributes have a prefix.
void TranslateFusedGemm(BodyWriter& b) {
  constexpr std::string_view kActivations[] = {
      "Celu",    "Elu",      "HardSigmoid", "LeakyRelu", "ParametricSoftplus", "Relu", "ScaledTanh", "Selu",
      "Sigmoid", "Softplus", "Softsign",    "Tanh",      "ThresholdedRelu"};
  const std::string name = b.read().String("activation");
  if (std::ranges::count(kActivations, name) == 0) b.Fail(Unsupported("the activation \"{}\" is not supported", name));
  BodyWriter::Settings settings = b.PassOn({"activation_alpha", "activation_beta", "activation_gamma"});
  for (Attributes::Entry& entry : settings) entry.name.erase(0, std::string_view("activation_").size());
  const Expr rows =
      b.Op("Gemm", {b.Input(0), b.Input(1), b.OptionalInput(2)}, b.PassOn({"alpha", "beta", "transA", "transB"}));
  b.Output(0, b.Expand(name, {rows}, 1, std::move(settings)).front());
}

// "transBatch" says that the operand's first axis belongs before its last, as the rows. A vector is never transposed.
Expr ProductOperand(BodyWriter& b, Expr x, std::string_view swap_attribute, std::string_view batch_attribute) {
  const bool swaps = b.read().Flag(swap_attribute);
  const bool rotates = b.read().Flag(batch_attribute);
  if ((!swaps && !rotates) || b.RankOf(x) < 2) return x;
  std::vector<int64_t> order(b.RankOf(x));
  std::iota(order.begin(), order.end(), 0);
  if (rotates) std::rotate(order.begin(), order.begin() + 1, order.end() - 1);
  if (swaps) std::iter_swap(order.end() - 2, order.end() - 1);
  return b.Transpose(x, std::move(order));
}

void TranslateFusedMatMul(BodyWriter& b) {
  const float alpha = b.read().Float("alpha", 1);
  const auto operand = [&](size_t input) { return alpha == 1 ? b.Input(input) : Widened(b, b.Input(input)); };
  const Expr left = ProductOperand(b, operand(0), "transA", "transBatchA");
  const Expr right = ProductOperand(b, operand(1), "transB", "transBatchB");
  OutputLikeInput(b, Times(b, b.Op("MatMul", {left, right}), alpha));
}

// A sparse tensor runs as a dense one.
void TranslateSparseToDenseMatMul(BodyWriter& b) {
  b.Output(0, b.Op("Gemm", {b.Input(0), b.Input(1)}, b.PassOn({"alpha", "transA", "transB"})));
}

constexpr Translation kOps[] = {
    {"BiasGelu", TranslateBiasGelu},           {"FastGelu", TranslateFastGelu},
    {"FusedConv", TranslateFusedConv},         {"FusedGemm", TranslateFusedGemm},
    {"FusedMatMul", TranslateFusedMatMul},     {"Gelu", TranslateGelu},
    {"QuickGelu", TranslateQuickGelu},         {"SparseToDenseMatMul", TranslateSparseToDenseMatMul},
    {"TransposeMatMul", TranslateFusedMatMul},
};

}  // namespace

std::span<const Translation> FusedTranslations() { return kOps; }

}  // namespace upflow::onnx
