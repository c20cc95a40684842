// A pointwise Conv mixes channels, and resampling mixes pixels, so either can come first. These rules put the Conv
// before an image is enlarged, and merge it with a product just before it. It stays before a pool that shrinks, which
// averages its rounding errors.

#include <algorithm>
#include <cmath>
#include <functional>
#include <numeric>
#include <span>
#include <vector>

#include "graph/ops/image/resize.h"
#include "graph/ops/image/window.h"
#include "graph/ops/movement/rearrange.h"
#include "graph/passes/match.h"
#include "graph/passes/rules.h"

namespace upflow::passes {
namespace {

// Writing an element and reading it back takes as long as this many multiply-adds.
constexpr double kMoveCost = 40;

// A Conv of one group with constant float32 parameters, whose weights are its own.
struct Pointwise {
  const Node* node;
  Tensor weights;
  std::optional<Tensor> bias;

  int64_t filters() const { return weights.dims()[0]; }
  int64_t channels() const { return weights.dims()[1]; }
};

std::optional<Pointwise> MatchPointwise(const Rewriter& graph, const Node& node) {
  std::optional<Tensor> weights = graph.Constant(node.inputs[1]);
  std::optional<Tensor> bias = graph.Constant(node.input(2));
  if (!weights || weights->dtype() != DType::kFloat32 || weights->count() == 0 || graph.uses(node.inputs[1]) != 1 ||
      (node.input(2) != kNoValue && !bias) || graph.rank(node.inputs[0]) < 0) {
    return std::nullopt;
  }
  const Result<ops::Conv> conv = ops::As<ops::Conv>(node).For(weights->dims());
  if (!conv.ok() || conv->group != 1) return std::nullopt;
  const ops::Window& window = conv->window;
  const Extents ones(window.rank(), 1);
  const Extents zeros(window.rank(), 0);
  if (window.kernel != ones || window.strides != ones || window.pads_begin != zeros || window.pads_end != zeros) {
    return std::nullopt;
  }
  return Pointwise{&node, *std::move(weights), std::move(bias)};
}

// In another order, an infinite weight would give NaN in other places.
bool IsFinite(const Tensor& floats) {
  return std::ranges::all_of(std::span(floats.data<float>(), floats.count()), [](float x) { return std::isfinite(x); });
}

const Node* SoleSource(const Rewriter& graph, ValueId value, std::string_view op) {
  const Node* node = graph.Producer(value, op);
  return node != nullptr && graph.uses(value) == 1 && graph.rank(node->inputs[0]) >= 0 ? node : nullptr;
}

// The pixels of one image over those of another, supposing that an unknown extent is large.
double PixelRatio(const Shape& image, const Shape& other) {
  const auto typical = [](const Dim& extent) {
    const Dim number = extent.Substitute([](SymbolId) { return Dim(1024); });
    return number.is_static() ? double(number.value()) : NAN;
  };
  double ratio = 1;
  for (size_t axis = 2; axis < image.size(); ++axis) ratio *= typical(image[axis]) / typical(other[axis]);
  return ratio;
}

// Whether it pays to apply `filters` before an image is enlarged.
bool PaysAtFewerPixels(double ratio, double channels, double filters, double more_moves) {
  constexpr double kLeastSaving = 1024;
  return ratio <= 0.5 && channels * filters * (1 - ratio) > std::max(kMoveCost * more_moves, kLeastSaving);
}

// A Resize that makes each pixel a weighted mean of the same channel's.
bool ResizesOnlyPixels(const Rewriter& graph, const Node& node) {
  const auto resize = ops::As<ops::Resize>(node);
  const Shape from = *graph.shape(node.inputs[0]);
  const Shape to = *graph.shape(node.outputs[0]);
  if (resize.coordinates == ops::Resize::Coordinates::kCropAndResize || from[0] != to[0] || from[1] != to[1]) {
    return false;
  }
  const auto is_spatial = [&](int64_t axis) { return (axis < 0 ? axis + std::ssize(from) : axis) >= 2; };
  if (!resize.axes.empty()) return std::ranges::all_of(resize.axes, is_spatial);
  const std::optional<Tensor> scales = graph.Constant(node.input(ops::Resize::kScales));
  if (scales && scales->count() > 0) return scales->DoubleAt(0) == 1 && scales->DoubleAt(1) == 1;
  return (scales || node.input(ops::Resize::kScales) == kNoValue) &&
         resize.aspect_ratio == ops::Resize::AspectRatio::kStretch;
}

// The same for an image with another number of channels.
ValueId EmitResize(Rewriter& graph, Node resize, ValueId image, int64_t channels) {
  if (image == kNoValue) return kNoValue;
  resize.inputs[0] = image;
  const std::optional<Tensor> scales = graph.Constant(resize.input(ops::Resize::kScales));
  if (ops::As<ops::Resize>(resize).axes.empty() && (!scales || scales->count() == 0)) {
    const auto list = [&](int64_t number) {
      return graph.AddConstant(Tensor::FromInts(DType::kInt64, {1}, {{number}}));
    };
    ValueId& sizes = resize.inputs[ops::Resize::kSizes];
    const ValueId batch = graph.Emit("Slice", {sizes, list(0), list(1)});
    const ValueId pixels = graph.Emit("Slice", {sizes, list(2), list(graph.rank(image))});
    sizes = graph.Emit("Concat", {batch, list(channels), pixels}, Attributes().Set("axis", int64_t{0}));
    if (sizes == kNoValue) return kNoValue;
  }
  const int absent = std::ranges::count(resize.inputs, kNoValue);
  return graph.Emit(std::move(resize), absent);
}

// Some of the tensors that a Conv's input is joined from, and their channels in it.
struct Pieces {
  std::vector<ValueId> values;
  std::vector<int64_t> channels;
};

ValueId EmitShare(Rewriter& graph, const Pointwise& conv, const Pieces& pieces, bool has_bias) {
  Extents dims = conv.weights.dims();
  dims[1] = std::ssize(pieces.channels);
  Result<Tensor> weights = Tensor::Allocate(DType::kFloat32, dims);
  if (!weights.ok()) return kNoValue;
  float* to = weights->mutable_data<float>();
  for (int64_t filter = 0; filter < conv.filters(); ++filter) {
    for (const int64_t channel : pieces.channels)
      *to++ = conv.weights.data<float>()[filter * conv.channels() + channel];
  }
  Node share = *conv.node;
  share.inputs[0] =
      graph.Emit({.op = "Concat", .attributes = Attributes().Set("axis", int64_t{1}), .inputs = pieces.values});
  share.inputs[1] = graph.AddConstant(*std::move(weights));
  share.inputs.resize(has_bias ? 3 : 2);
  return graph.Emit(std::move(share));
}

// Feature pyramids and segmentation heads enlarge coarse maps, join them with fine ones, and mix the channels. That is
// a sum with a term for each map, and each term can be mixed before it is enlarged.
ValueId MixBeforeEnlarging(Rewriter& graph, const Node& node) {
  const std::optional<Pointwise> conv = MatchPointwise(graph, node);
  if (!conv) return kNoValue;
  const Node* concat = SoleSource(graph, node.inputs[0], "Concat");
  const bool joins = concat != nullptr && ops::As<ops::Concat>(*concat).axis.In(conv->weights.rank()) == 1;
  std::vector<std::pair<const Node*, Pieces>> coarse;
  Pieces fine;
  int64_t channel = 0;
  for (const ValueId piece : joins ? std::span(concat->inputs) : std::span(node.inputs).first(1)) {
    const std::optional<Shape> shape = graph.shape(piece);
    if (!shape || !(*shape)[1].is_static() || (*shape)[1].value() > conv->channels() - channel) return kNoValue;
    const int64_t width = (*shape)[1].value();
    const Node* resize = SoleSource(graph, piece, "Resize");
    const bool moves = resize != nullptr && ResizesOnlyPixels(graph, *resize) &&
                       PaysAtFewerPixels(PixelRatio(*graph.shape(resize->inputs[0]), *shape), width, conv->filters(),
                                         (joins ? 2 : 1) * conv->filters() - width);
    Pieces& pieces = moves ? coarse.emplace_back(resize, Pieces()).second : fine;
    pieces.values.push_back(moves ? resize->inputs[0] : piece);
    for (int64_t i = 0; i < width; ++i) pieces.channels.push_back(channel++);
  }
  if (coarse.empty() || channel != conv->channels() || !IsFinite(conv->weights)) return kNoValue;

  // A sum must not broadcast extents that the Concat would refuse.
  const std::optional<Shape> result = graph.shape(node.outputs[0]);
  std::vector<ValueId> terms;
  for (const auto& [resize, pieces] : coarse) {
    const bool has_bias = conv->bias && fine.values.empty() && terms.empty();
    terms.push_back(EmitResize(graph, *resize, EmitShare(graph, *conv, pieces, has_bias), conv->filters()));
  }
  if (!fine.values.empty()) terms.push_back(EmitShare(graph, *conv, fine, conv->bias.has_value()));
  ValueId sum = kNoValue;
  for (const ValueId term : terms) {
    if (term == kNoValue || graph.shape(term) != result) return kNoValue;
    sum = sum == kNoValue ? term : graph.Emit("Add", {term, sum});
    if (sum == kNoValue) break;
  }
  return sum;
}

// The Conv's result for each row of `pixels`, summed in float64. `bias` is optional.
std::vector<double> Mixed(const Pointwise& conv, const Tensor& pixels, const std::optional<Tensor>& bias) {
  const int64_t channels = conv.channels();
  std::vector<double> results;
  for (int64_t first = 0; first < pixels.count(); first += channels) {
    const float* pixel = pixels.data<float>() + first;
    for (int64_t filter = 0; filter < conv.filters(); ++filter) {
      const float* weights = conv.weights.data<float>() + filter * channels;
      results.push_back(std::transform_reduce(pixel, pixel + channels, weights, bias ? bias->DoubleAt(filter) : 0.0,
                                              std::plus(), std::multiplies<double>()));
    }
  }
  return results;
}

// Tokens go through a linear layer, become an image, and are mixed again.
ValueId MergeWithLinearLayer(Rewriter& graph, const Node& node) {
  // These keep a load's time in proportion to its weights.
  constexpr int64_t kMostDepth = 4096;
  constexpr double kMostWork = 1 << 26;
  const std::optional<Pointwise> conv = MatchPointwise(graph, node);
  if (!conv) return kNoValue;
  const Node* view = SoleSource(graph, node.inputs[0], "Reshape");
  const Node* transpose = SoleSource(graph, view != nullptr ? view->inputs[0] : node.inputs[0], "Transpose");
  if (transpose == nullptr) return kNoValue;
  const Permutation perm = PermutationOf(graph, *transpose);
  const Shape moved = *graph.shape(transpose->outputs[0]);
  if (perm.size() < 2 || perm[1] != std::ssize(perm) - 1 || moved[0] != (*graph.shape(node.inputs[0]))[0] ||
      moved[1] != conv->channels()) {
    return kNoValue;
  }
  ValueId product = transpose->inputs[0];
  std::optional<Tensor> bias;
  if (const Node* sum = SoleSource(graph, product, "Add")) {
    const bool is_first = graph.Constant(sum->inputs[0]).has_value();
    bias = graph.Constant(sum->inputs[is_first ? 0 : 1]);
    if (!bias || bias->dims() != Extents{conv->channels()}) return kNoValue;
    product = sum->inputs[is_first ? 1 : 0];
  }
  const Node* matmul = SoleSource(graph, product, "MatMul");
  const std::optional<Tensor> weights = matmul != nullptr ? graph.Constant(matmul->inputs[1]) : std::nullopt;
  if (!weights || weights->rank() != 2 || weights->dims()[1] != conv->channels()) return kNoValue;
  const int64_t depth = weights->dims()[0];
  if (depth > kMostDepth || double(depth) * conv->weights.count() > kMostWork ||
      depth * conv->filters() >= weights->count() + conv->weights.count()) {
    return kNoValue;
  }

  const Tensor merged = Tensor::FromDoubles(DType::kFloat32, {depth, conv->filters()}, Mixed(*conv, *weights, {}));
  const std::optional<Tensor> shift =
      bias ? Tensor::FromDoubles(DType::kFloat32, {conv->filters()}, Mixed(*conv, *bias, conv->bias)) : conv->bias;
  if (!IsFinite(merged) || (shift && !IsFinite(*shift))) return kNoValue;
  ValueId tokens = graph.Emit("MatMul", {matmul->inputs[0], graph.AddConstant(merged)});
  if (shift) tokens = graph.Emit("Add", {tokens, graph.AddConstant(*shift)});
  return graph.EmitReshape(graph.EmitTranspose(tokens, perm), *graph.shape(node.outputs[0]));
}

constexpr Rule kRules[] = {
    {"Conv", MergeWithLinearLayer},
    {"Conv", MixBeforeEnlarging},
};

}  // namespace

std::span<const Rule> PointwiseRules() { return kRules; }

}  // namespace upflow::passes
