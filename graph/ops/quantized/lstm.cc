#include "graph/ops/quantized/lstm.h"

#include <vector>

#include "graph/ops/definition.h"

namespace upflow::ops {
namespace {

Status CheckWeights(const InferContext& context, size_t weights, size_t scale) {
  UF_RETURN_IF_ERROR(RequireSameDType(context, {weights, scale + 1}, kBytes));
  UF_RETURN_IF_ERROR(RequireDType(context, scale, DTypes(DType::kFloat32)));
  for (const size_t input : {scale, scale + 1}) {
    if (!context.has_input(input)) return InvalidModel("input {} is missing, but is required", input);
    if (!AllRanked(context)) continue;
    UF_RETURN_IF_ERROR(
        RequireBroadcastsTo(*context.input(input).shape, *context.input(weights).shape, "a scale or zero point"));
  }
  return Ok();
}

Expr RealWeights(Builder& b, size_t weights, size_t scale) {
  const auto real = [&](size_t input) { return b.Cast(b.Input(input), DType::kFloat32); };
  return b.Op("Mul", {b.Op("Sub", {real(weights), real(scale + 1)}), b.Input(scale)});
}

}  // namespace

Result<QuantizedLstm> QuantizedLstm::Parse(AttributeReader& read) {
  return QuantizedLstm{ReadSettings(read, {"activation_alpha", "activation_beta", "activations", "clip", "direction",
                                           "hidden_size", "input_forget"})};
}

Result<Types> QuantizedLstm::Infer(const InferContext& context) const {
  UF_RETURN_IF_ERROR(CheckWeights(context, kWeights, kWeightScale));
  UF_RETURN_IF_ERROR(CheckWeights(context, kRecurrence, kRecurrenceScale));
  UF_RETURN_IF_ERROR(RequireDType(context, 0, DTypes(DType::kFloat32)));
  return InferOnReals(context, "LSTM", cell, {0, 1, 2, 3, 4, 5, 6, 7});
}

double QuantizedLstm::Flops(const Work& work) const {
  const double weights = Work::Count(work.inputs[kWeights]) + Work::Count(work.inputs[kRecurrence]);
  return 2 * Work::Count(work.inputs[0].first(2)) * weights;
}

void QuantizedLstm::Decompose(Builder& b) const {
  std::vector<Expr> inputs = {b.Input(0), RealWeights(b, kWeights, kWeightScale),
                              RealWeights(b, kRecurrence, kRecurrenceScale)};
  while (inputs.size() < kWeightScale) inputs.push_back(b.Input(inputs.size()));
  const std::vector<Expr> results = b.OpWithOutputs("LSTM", inputs, b.node().outputs.size(), cell);
  for (size_t index = 0; index < results.size(); ++index) b.Output(index, results[index]);
}

namespace {

constexpr OpDef kOps[] = {Define<QuantizedLstm>(
    {.name = QuantizedLstm::kName, .domain = kUpflowDomain, .min_inputs = 3, .max_inputs = 12, .max_outputs = 3})};
const Registration kRegistration(kOps);

}  // namespace
}  // namespace upflow::ops
