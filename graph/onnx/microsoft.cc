#include "graph/onnx/microsoft.h"

namespace upflow::onnx {
namespace {

using Name = BodyWriter::Name;

void DefineGelu(BodyWriter& b) { b.Output(0, b.Op("Gelu", {b.Input(0)})); }

void DefineBiasGelu(BodyWriter& b) { b.Output(0, b.Op("Gelu", {b.Op("Add", {b.Input(0), b.Input(1)})})); }

void DefineFastGelu(BodyWriter& b) {
  b.Output(0, b.Op("Gelu", {b.AddIfPresent(b.Input(0), b.OptionalInput(1))}, {{"approximate", "tanh"}}));
}

void DefineQuickGelu(BodyWriter& b) {
  const Name alpha = b.Real(b.FloatAttribute("alpha", 1.702F), b.dtype());
  b.Output(0, b.Op("Mul", {b.Input(0), b.Op("Sigmoid", {b.Op("Mul", {b.Input(0), alpha})})}));
}

void DefineSimplifiedLayerNormalization(BodyWriter& b) {
  const int64_t axis = b.IntAttribute("axis", -1);
  const float epsilon = b.FloatAttribute("epsilon", 1e-5F);
  b.IgnoreAttributes({"stash_type"});
  b.Output(0, b.Op("RMSNormalization", {b.Input(0), b.Input(1)}, {{"axis", axis}, {"epsilon", epsilon}}));
}

// Outputs 1 and 2 are statistics for training.
void DefineSkipNormalization(BodyWriter& b, std::string op, std::vector<Name> parameters, const Name& bias) {
  const Name sum = b.AddIfPresent(b.Op("Add", {b.Input(0), b.Input(1)}), bias);
  parameters.insert(parameters.begin(), sum);
  b.Output(0, b.Op(std::move(op), std::move(parameters), {{"epsilon", b.FloatAttribute("epsilon", 1e-12F)}}));
  b.Output(3, sum);
}

void DefineSkipLayerNormalization(BodyWriter& b) {
  DefineSkipNormalization(b, "LayerNormalization", {b.Input(2), b.OptionalInput(3)}, b.OptionalInput(4));
}

void DefineSkipSimplifiedLayerNormalization(BodyWriter& b) {
  DefineSkipNormalization(b, "RMSNormalization", {b.Input(2)}, b.OptionalInput(3));
}

constexpr MicrosoftOp kOps[] = {
    {"Attention", DefineAttention},
    {"BiasGelu", DefineBiasGelu},
    {"DynamicQuantizeMatMul", DefineDynamicQuantizeMatMul},
    {"FastGelu", DefineFastGelu},
    {"Gelu", DefineGelu},
    {"GroupQueryAttention", DefineGroupQueryAttention},
    {"MatMulIntegerToFloat", DefineMatMulIntegerToFloat},
    {"MatMulNBits", DefineMatMulNBits},
    {"MultiHeadAttention", DefineMultiHeadAttention},
    {"QGemm", DefineQGemm},
    {"QLinearAdd", DefineQLinearAdd},
    {"QLinearAveragePool", DefineQLinearAveragePool},
    {"QLinearConcat", DefineQLinearConcat},
    {"QLinearGlobalAveragePool", DefineQLinearGlobalAveragePool},
    {"QLinearLeakyRelu", DefineQLinearLeakyRelu},
    {"QLinearMul", DefineQLinearMul},
    {"QLinearSigmoid", DefineQLinearSigmoid},
    {"QLinearSoftmax", DefineQLinearSoftmax},
    {"QuickGelu", DefineQuickGelu},
    {"RotaryEmbedding", DefineRotaryEmbedding},
    {"SimplifiedLayerNormalization", DefineSimplifiedLayerNormalization, ""},  // ONNX Runtime put it in ONNX's domain.
    {"SkipLayerNormalization", DefineSkipLayerNormalization},
    {"SkipSimplifiedLayerNormalization", DefineSkipSimplifiedLayerNormalization},
};

}  // namespace

std::span<const MicrosoftOp> MicrosoftOps() { return kOps; }

const MicrosoftOp* FindMicrosoftOp(std::string_view domain, std::string_view name) {
  for (const MicrosoftOp& op : kOps) {
    if (op.domain == domain && op.name == name) return &op;
  }
  return nullptr;
}

}  // namespace upflow::onnx
