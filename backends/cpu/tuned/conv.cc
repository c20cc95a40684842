// Conv and ConvTranspose in float32: what a kernel takes in, and which method computes it.

#include <algorithm>
#include <array>
#include <cmath>
#include <functional>
#include <numeric>

#include "backends/cpu/tuned/conv_method.h"
#include "backends/cpu/tuned/product.h"
#include "graph/ops/reduction/reduce.h"

namespace upflow::cpu {
namespace {

constexpr size_t kChannelAxis = 1;
constexpr size_t kMostStages = 3;

Result<Convolution> MatchOne(const Scope& scope, NodeId id) {
  const Graph& graph = scope.graph();
  const Node& node = graph.nodes[id];
  UF_RETURN_IF_ERROR(RequireFloat32(graph, node));
  const std::optional<Shape>& weight_shape = graph.type(node.input(1)).shape;
  const std::optional<Extents> weight_dims = weight_shape ? StaticExtents(*weight_shape) : std::nullopt;
  if (!weight_dims) return Unsupported("the shape of its weights is not known until it runs");
  if (node.input(0) == node.input(1)) return Unsupported("its input is also its weights");
  Convolution conv{.input = node.input(0),
                   .weights = node.input(1),
                   .weight_dims = *weight_dims,
                   .weights_are_packed = scope.is_constant(node.input(1)),
                   .fusion = Fusion(graph, id),
                   .result_width = graph.type(node.output(0)).shape->back()};
  if (node.Is("Conv")) {
    UF_ASSIGN_OR_RETURN(conv.op, ops::As<ops::Conv>(node).For(*weight_dims));
  } else {
    UF_ASSIGN_OR_RETURN(conv.transposed, ops::As<ops::ConvTranspose>(node).For(*weight_dims));
    conv.op = {conv.transposed->window, conv.transposed->group};
    // The kernel keeps a table with an entry for each combination of remainders.
    constexpr double kMostPhases = 1 << 16;
    const Extents& strides = conv.op.window.strides;
    if (std::accumulate(strides.begin(), strides.end(), 1.0, std::multiplies()) > kMostPhases) {
      return Unsupported("its strides {} multiply to more than {}", FormatExtents(strides), kMostPhases);
    }
  }
  conv.fusion.bias = node.input(2);
  conv.fusion.Extend(scope, kChannelAxis);
  return conv;
}

// Adds the convolution that alone reads the last stage's result, if it is of that kind.
bool TakeNext(const Scope& scope, const std::function<bool(const Convolution&)>& is_of_kind,
              std::vector<Convolution>& stages) {
  const Fusion& last = stages.back().fusion;
  const NodeId next = scope.Next(last.result);
  if (last.addend != kNoValue || next == kNoNode || !scope.graph().nodes[next].Is("Conv")) return false;
  Result<Convolution> conv = MatchOne(scope, next);
  if (!conv.ok() || !is_of_kind(*conv) || conv->input != last.result || !conv->weights_are_packed) return false;
  // Packed weights cannot be read in any other way.
  const auto reads_weights_of = [](const Convolution& reader, const Convolution& owner) {
    const std::array operands = {reader.input, reader.weights, reader.fusion.bias, reader.fusion.addend};
    return std::ranges::count(operands, owner.weights) != 0;
  };
  for (const Convolution& earlier : stages) {
    if (reads_weights_of(earlier, *conv) || reads_weights_of(*conv, earlier)) return false;
  }
  stages.push_back(*std::move(conv));
  return true;
}

// With so few, threads had better divide the weights than the pixels.
bool HasFewPixels(const Type& image) {
  const Dim pixels = ProductOf(std::span(*image.shape).subspan(2));
  return pixels.is_static() && pixels.value() < 100;
}

// An image of a few channels is interleaved by the copy that pads it.
bool ReadsAnImage(const Convolution& conv) {
  constexpr int64_t kFewChannels = 4;
  return !conv.transposed && conv.op.group == 1 && conv.input_channels() <= kFewChannels;
}

// Takes in the mean over the pixels of the result, which squeeze-and-excitation wants besides the result itself.
void TakeMean(const Scope& scope, Convolution& conv) {
  const Graph& graph = scope.graph();
  const ValueId result = conv.fusion.result;
  if (scope.use_def().SoleConsumer(result) != kNoNode) return;
  const size_t rank = graph.type(result).rank();
  for (const NodeId id : scope.use_def().consumers(result)) {
    const Node& node = graph.nodes[id];
    const Tensor* listed = node.Is("ReduceMean") ? graph.constant(node.input(1)) : nullptr;
    if (!scope.can_fuse(id) || (listed == nullptr && !node.Is("GlobalAveragePool"))) continue;
    if (listed != nullptr) {
      const Result<Extents> axes = ops::As<ops::Reduce>(node).AxesOf(rank, listed->ToInts());
      if (!axes.ok() || axes->size() + 2 != rank || axes->front() != 2) continue;
      conv.fusion.baked.push_back(node.input(1));
    }
    conv.fusion.nodes.push_back(id);
    conv.mean = node.output(0);
    return;
  }
}

// One convolution, or a depthwise one with another on either side or on both.
Result<std::vector<Convolution>> Match(const Scope& scope, NodeId id, const Target& target) {
  UF_ASSIGN_OR_RETURN(const Convolution first, MatchOne(scope, id));
  std::vector<Convolution> stages = {first};
  if (first.transposed) return stages;
  const auto is_depthwise = [&](const Convolution& conv) { return IsDepthwise(conv, target); };
  // An expansion goes a panel at a time, which balanced terms do not allow.
  const bool may_expand = (IsPointwise(first) || ReadsAnImage(first)) && !Product::Balances(target, first.AsWeights());
  const bool expands = may_expand && TakeNext(scope, is_depthwise, stages);
  if (!expands && IsPointwise(first)) stages[0].prologue = Prologue::Of(scope, scope.graph().nodes[id]);
  if (!is_depthwise(stages.back())) return stages;
  const bool has_few_pixels = HasFewPixels(scope.graph().type(stages.back().fusion.result));
  if (has_few_pixels || !TakeNext(scope, IsPointwise, stages)) TakeMean(scope, stages.back());
  return stages;
}

class ConvInstance final : public kit::Instance {
 public:
  ConvInstance(std::span<const Convolution> stages, const ConvMethod& method, std::unique_ptr<ConvPlan> plan)
      : stages_(stages), method_(method), plan_(std::move(plan)) {
    if (plan_ != nullptr && !stages.front().weights_are_packed)
      weight_floats_ = RoundedUp(method.PackedFloats(0), kLineFloats);
  }

  size_t workspace_size() const override {
    return plan_ == nullptr ? 0 : (weight_floats_ + plan_->workspace_floats()) * sizeof(float);
  }

  Status Launch(const kit::LaunchArgs& args) override {
    const kit::Tensors tensors = args.tensors();
    if (plan_ == nullptr) {
      const ValueId mean = stages_.back().mean;
      if (mean != kNoValue) std::fill_n(FloatsOf(tensors[mean]), CountOf(kit::DimsOf(tensors[mean])), NAN);
      return Ok();
    }
    auto* workspace = static_cast<float*>(args.workspace());
    std::array<ConvOperands, kMostStages> operands;
    for (size_t i = 0; i < stages_.size(); ++i) {
      const Convolution& conv = stages_[i];
      operands[i] = {.weights = FloatsOf(tensors[conv.weights]),
                     .epilogue = conv.fusion.Arguments(tensors, conv.output_channels()),
                     .tensors = tensors};
    }
    if (!stages_.front().weights_are_packed) {
      method_.Pack(0, operands[0].weights, workspace);
      operands[0].weights = workspace;
    }
    plan_->Run(FloatsOf(tensors[stages_.front().input]), {operands.data(), stages_.size()}, workspace + weight_floats_);
    return Ok();
  }

 private:
  std::span<const Convolution> stages_;
  const ConvMethod& method_;
  std::unique_ptr<ConvPlan> plan_;  // Null if the result is empty.
  int64_t weight_floats_ = 0;       // At the start of the workspace.
};

class ConvKernel final : public kit::Kernel {
 public:
  ConvKernel(const kit::KernelSpec& spec, Codegen& codegen, std::vector<Convolution> stages)
      : stages_(std::move(stages)), method_(ChooseMethod(spec, codegen)) {}

  Status Pack(ValueId value, const Tensor& constant, const kit::Reserve& reserve) const override {
    const size_t stage = std::ranges::find(stages_, value, &Convolution::weights) - stages_.begin();
    UF_ASSIGN_OR_RETURN(std::byte * packed, reserve(method_->PackedFloats(stage) * sizeof(float)));
    method_->Pack(stage, constant.data<float>(), reinterpret_cast<float*>(packed));
    return Ok();
  }

  InstanceResult Resize(kit::Tensors tensors) const override {
    const bool empty = CountOf(kit::DimsOf(tensors[stages_.back().fusion.result])) == 0;
    return std::make_unique<ConvInstance>(stages_, *method_,
                                          empty ? nullptr : method_->Plan(kit::DimsOf(tensors[stages_.front().input])));
  }

 private:
  std::unique_ptr<ConvMethod> ChooseMethod(const kit::KernelSpec& spec, Codegen& codegen) const {
    const Convolution& conv = stages_.back();
    if (!conv.prologue.nodes.empty()) return StagedMethod(codegen, conv);
    if (conv.transposed) return TransposedMethod(codegen, conv);
    const ValueId input = stages_.front().input;
    const Layout layout = LayoutsCoincide(spec.graph.type(input)) ? Layout::kNhwc : spec.layouts[input];
    if (stages_.size() > 1 || IsDepthwise(conv, codegen.target())) return DepthwiseMethod(codegen, stages_, layout);
    // The tile unit sums directly in less time than the transforms take.
    const bool uses_tiles = codegen.precision() == Precision::kBfloat16 && codegen.target().has_tiles;
    const int tile = layout == Layout::kNhwc && !uses_tiles
                         ? WinogradTile(conv, spec.graph.type(conv.fusion.result), codegen.target())
                         : 0;
    if (tile != 0) return WinogradMethod(codegen, conv, tile);
    return DirectMethod(codegen, conv, layout);
  }

  std::vector<Convolution> stages_;
  std::unique_ptr<ConvMethod> method_;
};

// Winograd's transforms and a transposed convolution's borders multiply each weight by zeros too.
bool WouldSpreadAWeight(const Graph& graph, const Convolution& conv, const Target& target) {
  const Tensor* weights = graph.constant(conv.weights);
  if (weights == nullptr || weights->data() == nullptr) return false;
  if (!conv.transposed && WinogradTile(conv, graph.type(conv.fusion.result), target) == 0) return false;
  return !std::ranges::all_of(std::span(weights->data<float>(), weights->count()),
                              [](float w) { return std::isfinite(w); });
}

Result<kit::Claim> Claim(const Planner& planner, NodeId node) {
  UF_ASSIGN_OR_RETURN(const std::vector<Convolution> stages, Match(Scope(planner), node, planner.target()));
  if (WouldSpreadAWeight(planner.graph(), stages.front(), planner.target()))
    return Unsupported("a weight is NaN or infinite");
  kit::Claim claim;
  for (const Convolution& conv : stages) {
    conv.fusion.AddTo(claim);
    if (conv.weights_are_packed) claim.Bind(conv.weights, UFB_USE_PACKED);
  }
  const Convolution& first = stages.front();
  const Fusion& last = stages.back().fusion;
  const Prologue& prologue = first.prologue;
  claim.nodes.insert(claim.nodes.end(), prologue.nodes.begin(), prologue.nodes.end());
  std::vector<ValueId> images = prologue.nodes.empty() ? std::vector{first.input} : prologue.pieces;
  if (last.addend != kNoValue) images.push_back(last.addend);
  const bool reads_any_layout = ReadsAnImage(first) && prologue.nodes.empty() && last.addend != first.input;
  for (const ValueId image : images) {
    claim.Bind(image, UFB_USE_DEVICE, reads_any_layout && image == first.input ? planner.layout(image) : Layout::kNhwc);
  }
  claim.Bind(last.result, UFB_USE_DEVICE, Layout::kNhwc);
  return claim;
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  const UseDef use_def(spec.graph);
  const auto convolves = [](const Node& node) { return node.Is("Conv") || node.Is("ConvTranspose"); };
  const NodeId head = std::ranges::find_if(spec.graph.nodes, convolves) - spec.graph.nodes.begin();
  UF_ASSIGN_OR_RETURN(std::vector<Convolution> stages, Match(Scope(spec, use_def), head, codegen.target()));
  return std::make_unique<ConvKernel>(spec, codegen, std::move(stages));
}

Layout ResultLayout(const Planner& planner, const Node& node) {
  // The 16-bit floats come back here, by way of generic/widened.cc.
  return planner.type(node.input(0)).dtype == DType::kFloat64 ? Layout::kRowMajor : Layout::kNhwc;
}

}  // namespace

extern const Family kTunedConv = {
    .name = "conv", .ops = "Conv ConvTranspose", .layout = ResultLayout, .claim = Claim, .make = Make};

}  // namespace upflow::cpu
