// Folds into a Conv the padding before it, and what scales or shifts its channels after it.

#include <algorithm>
#include <cmath>
#include <limits>
#include <span>

#include "graph/ops/image/window.h"
#include "graph/ops/movement/slice.h"
#include "graph/ops/normalization/norm.h"
#include "graph/passes/match.h"
#include "graph/passes/rules.h"

namespace upflow::passes {
namespace {

// A Conv with constant float32 parameters, whose result has one reader.
struct FoldableConv {
  const Node* node;
  Tensor weights;
  std::optional<Tensor> bias;

  int64_t channels() const { return weights.dims()[0]; }
};

std::optional<FoldableConv> MatchConv(const Rewriter& graph, ValueId value) {
  const Node* conv = graph.Producer(value, "Conv");
  if (conv == nullptr || graph.uses(value) != 1 || graph.dtype(value) != DType::kFloat32) return std::nullopt;
  std::optional<Tensor> weights = graph.Constant(conv->inputs[1]);
  std::optional<Tensor> bias = graph.Constant(conv->input(2));
  if (!weights || weights->count() == 0 || (conv->input(2) != kNoValue && !bias)) return std::nullopt;
  return FoldableConv{conv, *std::move(weights), std::move(bias)};
}

// The Conv that gives conv * scale + shift, with one of each for every channel.
ValueId FoldAffine(Rewriter& graph, const FoldableConv& conv, const std::vector<double>& scale,
                   std::vector<double> shift) {
  // A parameter that overflows would make infinities and NaN of results that are finite.
  const auto is_finite = [](double number) { return std::abs(number) <= std::numeric_limits<float>::max(); };
  if (!std::ranges::all_of(scale, is_finite)) return kNoValue;
  Node folded = *conv.node;
  if (!std::ranges::all_of(scale, [](double factor) { return factor == 1; })) {
    Result<Tensor> weights = Tensor::Allocate(DType::kFloat32, conv.weights.dims());
    if (!weights.ok()) return kNoValue;
    const int64_t filter_size = weights->count() / conv.channels();
    for (int64_t channel = 0; channel < conv.channels(); ++channel) {
      const float* filter = conv.weights.data<float>() + channel * filter_size;
      std::transform(filter, filter + filter_size, weights->mutable_data<float>() + channel * filter_size,
                     [factor = scale[channel]](float weight) { return static_cast<float>(weight * factor); });
    }
    const auto grew = [](double factor) { return std::abs(factor) > 1; };
    const std::span products(weights->data<float>(), weights->count());
    if (std::ranges::any_of(scale, grew) && !std::ranges::all_of(products, is_finite)) return kNoValue;
    folded.inputs[1] = graph.AddConstant(*std::move(weights));
  }
  for (int64_t channel = 0; conv.bias && channel < conv.channels(); ++channel) {
    shift[channel] += conv.bias->DoubleAt(channel) * scale[channel];
  }
  if (!std::ranges::all_of(shift, is_finite)) return kNoValue;
  folded.inputs.resize(3);
  folded.inputs[2] = graph.AddConstant(Tensor::FromDoubles(DType::kFloat32, {conv.channels()}, shift));
  return graph.Emit(std::move(folded));
}

ValueId FoldBatchNorm(Rewriter& graph, const Node& node) {
  const auto norm = ops::As<ops::BatchNorm>(node);
  const std::optional<FoldableConv> conv = MatchConv(graph, node.inputs[0]);
  if (!conv || norm.training || !norm.spatial) return kNoValue;
  std::array<Tensor, 4> parameters;
  for (size_t i = 0; i < parameters.size(); ++i) {
    const std::optional<Tensor> constant = graph.Constant(node.inputs[1 + i]);
    if (!constant || constant->count() != conv->channels()) return kNoValue;
    parameters[i] = *constant;
  }
  const auto& [gamma, beta, mean, variance] = parameters;
  std::vector<double> scale;
  std::vector<double> shift;
  for (int64_t channel = 0; channel < conv->channels(); ++channel) {
    scale.push_back(gamma.DoubleAt(channel) / std::sqrt(variance.DoubleAt(channel) + norm.epsilon));
    shift.push_back(beta.DoubleAt(channel) - mean.DoubleAt(channel) * scale.back());
  }
  return FoldAffine(graph, *conv, scale, std::move(shift));
}

// A number for each channel, if a constant broadcasts along all the other axes of the Conv's result.
std::optional<std::vector<double>> PerChannel(const std::optional<Tensor>& constant, const FoldableConv& conv) {
  const size_t rank = conv.weights.rank();
  if (!constant || constant->rank() > rank) return std::nullopt;
  const bool uniform = constant->count() == 1;
  const bool by_channel = constant->rank() + 1 >= rank && constant->count() == conv.channels() &&
                          constant->dims()[constant->rank() + 1 - rank] == conv.channels();
  if (!uniform && !by_channel) return std::nullopt;
  std::vector<double> numbers(conv.channels());
  for (int64_t channel = 0; channel < conv.channels(); ++channel) {
    numbers[channel] = constant->DoubleAt(uniform ? 0 : channel);
  }
  return numbers;
}

ValueId FoldArithmetic(Rewriter& graph, const Node& node) {
  for (const auto& [result, operand] : BothOrders(node)) {
    const std::optional<FoldableConv> conv = MatchConv(graph, result);
    const std::optional<std::vector<double>> numbers = conv ? PerChannel(graph.Constant(operand), *conv) : std::nullopt;
    if (!numbers) continue;
    return node.Is("Mul") ? FoldAffine(graph, *conv, *numbers, std::vector(numbers->size(), 0.0))
                          : FoldAffine(graph, *conv, std::vector(numbers->size(), 1.0), *numbers);
  }
  return kNoValue;
}

// The amounts of a Pad that adds zeros around the spatial axes, and does nothing else.
std::optional<ops::Pad::Margins> MatchZeroPad(const Rewriter& graph, const Node& node, size_t rank) {
  std::array<std::optional<Tensor>, 4> inputs;
  for (size_t i = 1; i < inputs.size(); ++i) {
    inputs[i] = graph.Constant(node.input(i));
    if (node.input(i) != kNoValue && !inputs[i]) return std::nullopt;
  }
  const auto given = [&](size_t i) { return inputs[i] ? &*inputs[i] : nullptr; };
  const Result<ops::Pad::Margins> pad = ops::Pad::MarginsOf(rank, *inputs[1], given(3));
  const Result<Tensor> fill = ops::Pad::FillValue(graph.dtype(node.outputs[0]), given(2));
  if (!pad.ok() || !fill.ok() || ops::As<ops::Pad>(node).mode != ops::Pad::Mode::kConstant || fill->DoubleAt(0) != 0)
    return std::nullopt;
  for (size_t axis = 0; axis < rank; ++axis) {
    const auto [least, most] = std::minmax(pad->before[axis], pad->after[axis]);
    if (least < 0 || (axis < 2 && most > 0)) return std::nullopt;
  }
  return *pad;
}

// Not for pools: a zero can win a maximum, and counts in an average.
ValueId AbsorbPad(Rewriter& graph, const Node& node) {
  const Node* producer = graph.Producer(node.inputs[0], "Pad");
  const std::optional<Shape> weights = graph.shape(node.inputs[1]);
  const std::optional<Extents> filter = weights ? StaticExtents(*weights) : std::nullopt;
  if (producer == nullptr || !filter) return kNoValue;
  const std::optional<ops::Pad::Margins> pad = MatchZeroPad(graph, *producer, filter->size());
  const Result<ops::Conv> conv = ops::As<ops::Conv>(node).For(*filter);
  if (!pad || !conv.ok() || conv->window.auto_pad != ops::AutoPad::kExplicit) return kNoValue;

  const size_t spatial = conv->window.rank();
  std::vector<int64_t> pads(2 * spatial);
  for (size_t axis = 0; axis < spatial; ++axis) {
    pads[axis] = conv->window.pads_begin[axis] + pad->before[2 + axis];
    pads[spatial + axis] = conv->window.pads_end[axis] + pad->after[2 + axis];
  }
  Node padded = node;
  padded.inputs[0] = producer->inputs[0];
  padded.attributes.Set("pads", std::move(pads)).Erase("auto_pad");
  return graph.Emit(std::move(padded));
}

constexpr Rule kRules[] = {
    {"Add", FoldArithmetic},
    {"BatchNormalization", FoldBatchNorm},
    {"Conv", AbsorbPad},
    {"Mul", FoldArithmetic},
};

}  // namespace

std::span<const Rule> ConvRules() { return kRules; }

}  // namespace upflow::passes
