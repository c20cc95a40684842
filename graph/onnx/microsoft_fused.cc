#include "graph/onnx/body_writer.h"
#include "graph/onnx/microsoft.h"

namespace upflow::onnx {
namespace {

void TranslateGelu(BodyWriter& b) { b.Output(0, b.Op("Gelu", {b.Input(0)})); }

void TranslateBiasGelu(BodyWriter& b) { b.Output(0, b.Op("Gelu", {b.Op("Add", {b.Input(0), b.Input(1)})})); }

void TranslateFastGelu(BodyWriter& b) {
  b.Output(0, b.Op("Gelu", {b.AddIfPresent(b.Input(0), b.OptionalInput(1))}, {{"approximate", "tanh"}}));
}

void TranslateQuickGelu(BodyWriter& b) {
  const Expr alpha = b.Real(b.read().Float("alpha", 1.702F), b.dtype(b.Input(0)));
  b.Output(0, b.Op("Mul", {b.Input(0), b.Op("Sigmoid", {b.Op("Mul", {b.Input(0), alpha})})}));
}

void TranslateSimplifiedLayerNormalization(BodyWriter& b) {
  const int64_t axis = b.read().Int("axis", -1);
  const float epsilon = b.read().Float("epsilon", 1e-5F);
  b.read().Ignore({"stash_type"});
  b.Output(0, b.Op("RMSNormalization", {b.Input(0), b.Input(1)}, {{"axis", axis}, {"epsilon", epsilon}}));
}

// Outputs 1 and 2 are statistics for training.
void TranslateSkipNormalization(BodyWriter& b, std::string_view op, std::vector<Expr> parameters, Expr bias) {
  const Expr sum = b.AddIfPresent(b.Op("Add", {b.Input(0), b.Input(1)}), bias);
  parameters.insert(parameters.begin(), sum);
  b.Output(0, b.Op(op, parameters, {{"epsilon", b.read().Float("epsilon", 1e-12F)}}));
  b.Output(3, sum);
}

void TranslateSkipLayerNormalization(BodyWriter& b) {
  TranslateSkipNormalization(b, "LayerNormalization", {b.Input(2), b.OptionalInput(3)}, b.OptionalInput(4));
}

void TranslateSkipSimplifiedLayerNormalization(BodyWriter& b) {
  TranslateSkipNormalization(b, "RMSNormalization", {b.Input(2)}, b.OptionalInput(3));
}

constexpr MicrosoftOp kOps[] = {
    {"BiasGelu", TranslateBiasGelu},
    {"FastGelu", TranslateFastGelu},
    {"Gelu", TranslateGelu},
    {"QuickGelu", TranslateQuickGelu},
    {"SimplifiedLayerNormalization", TranslateSimplifiedLayerNormalization,
     ""},  // ONNX Runtime put it in ONNX's domain.
    {"SkipLayerNormalization", TranslateSkipLayerNormalization},
    {"SkipSimplifiedLayerNormalization", TranslateSkipSimplifiedLayerNormalization},
};

}  // namespace

std::span<const MicrosoftOp> FusedTranslations() { return kOps; }

}  // namespace upflow::onnx
