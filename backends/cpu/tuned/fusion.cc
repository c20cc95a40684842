#include "backends/cpu/tuned/fusion.h"

#include <algorithm>
#include <utility>

#include "graph/ops/elementwise/activation.h"

namespace upflow::cpu {
namespace {

ValueId OtherInput(const Node& node, ValueId one) { return node.input(0) == one ? node.input(1) : node.input(0); }

bool TakeClip(const Graph& graph, const Node& node, Fusion& fusion) {
  std::vector<ValueId> bounds;
  for (const ValueId bound : {node.input(1), node.input(2)}) {
    if (bound == kNoValue) continue;
    if (graph.constant(bound) == nullptr || bound == fusion.bias || bound == fusion.addend) return false;
    bounds.push_back(bound);
  }
  if (const Tensor* low = graph.constant(node.input(1))) fusion.coefficients.alpha = low->DoubleAt(0);
  if (const Tensor* high = graph.constant(node.input(2))) fusion.coefficients.beta = high->DoubleAt(0);
  fusion.baked = std::move(bounds);
  return true;
}

// x * Sigmoid(x) and x * HardSigmoid(x), as exporters spell them. Gives the Mul, or kNoNode.
NodeId GatedBy(const Scope& scope, ValueId x) {
  const std::vector<NodeId>& readers = scope.use_def().consumers(x);
  if (readers.size() != 2 || scope.use_def().is_output(x) || !scope.can_fuse(readers[0])) return kNoNode;
  const Node& gate = scope.graph().nodes[readers[0]];
  const bool gates = (gate.Is("Sigmoid") || gate.Is("HardSigmoid")) && scope.Next(gate.output(0)) == readers[1];
  return gates && scope.graph().nodes[readers[1]].Is("Mul") ? readers[1] : kNoNode;
}

// x * Sigmoid(alpha * x), which CLIP has in place of Gelu. Gives its three nodes, or none.
std::vector<NodeId> SwishOf(const Scope& scope, ValueId x) {
  const Graph& graph = scope.graph();
  const std::vector<NodeId>& readers = scope.use_def().consumers(x);
  if (readers.size() != 2 || scope.use_def().is_output(x) || !scope.can_fuse(readers[0])) return {};
  const Node& scaling = graph.nodes[readers[0]];
  if (!scaling.Is("Mul") || !graph.nodes[readers[1]].Is("Mul") || graph.type(x).dtype != DType::kFloat32) return {};
  const Tensor* alpha = graph.constant(OtherInput(scaling, x));
  const NodeId gate = scope.Next(scaling.output(0));
  if (alpha == nullptr || alpha->rank() != 0 || gate == kNoNode || !graph.nodes[gate].Is("Sigmoid")) return {};
  if (scope.Next(graph.nodes[gate].output(0)) != readers[1]) return {};
  return {readers[0], gate, readers[1]};
}

}  // namespace

bool IsPerChannel(const Type& operand, const Type& result, size_t channel_axis) {
  if (operand.rank() > result.rank() || channel_axis >= result.rank()) return false;
  const size_t missing = result.rank() - operand.rank();
  if (channel_axis < missing) return false;
  for (size_t axis = 0; axis < operand.rank(); ++axis) {
    if (operand[axis] != (axis + missing == channel_axis ? result[channel_axis] : Dim(1))) return false;
  }
  return true;
}

bool Fusion::TakeSummand(const Graph& graph, ValueId operand, size_t channel_axis) {
  const Type& type = graph.type(operand);
  // Weights are packed, and so cannot be read as they are too.
  if (!type.shape || operand == graph.nodes[nodes.front()].input(1)) return false;
  if (bias == kNoValue && IsPerChannel(type, graph.type(result), channel_axis)) {
    bias = operand;
    return true;
  }
  if (addend != kNoValue || type.shape != graph.type(result).shape) return false;
  addend = operand;
  return true;
}

bool Fusion::TakeActivation(const Graph& graph, const Node& node) {
  if (node.Is("Clip")) return TakeClip(graph, node, *this);
  if (node.Is("Relu")) {
    coefficients.alpha = 0;
    return true;
  }
  constexpr std::pair<std::string_view, Activation> kActivations[] = {
      {"LeakyRelu", Activation::kLeakyRelu}, {"HardSigmoid", Activation::kHardSigmoid},
      {"HardSwish", Activation::kHardSwish}, {"Sigmoid", Activation::kSigmoid},
      {"Tanh", Activation::kTanh},           {"Gelu", Activation::kGelu},
      {"Swish", Activation::kSilu}};
  const auto* found = std::find_if(std::begin(kActivations), std::end(kActivations),
                                   [&](const auto& entry) { return node.Is(entry.first); });
  if (found == std::end(kActivations)) return false;
  const auto op = ops::As<ops::Activation>(node);
  activation = op.tanh_approximation ? Activation::kGeluTanh : found->second;
  if (node.Is("Swish") && op.alpha != 1) activation = Activation::kSwish;
  coefficients.alpha = node.Is("HardSwish") ? 1.0F / 6 : op.alpha;
  coefficients.beta = node.Is("HardSwish") ? 0.5F : op.beta;
  return true;
}

void Fusion::Extend(const Scope& scope, size_t channel_axis) {
  const Graph& graph = scope.graph();
  const auto append = [&](NodeId node) {
    nodes.push_back(node);
    result = graph.nodes[node].output(0);
  };
  NodeId next = scope.Next(result);
  for (; next != kNoNode && graph.nodes[next].Is("Add"); next = scope.Next(result)) {
    const ValueId operand = OtherInput(graph.nodes[next], result);
    if (operand == result) return;
    if (!TakeSummand(graph, operand, channel_axis)) return;
    append(next);
  }
  if (next != kNoNode) {
    if (graph.nodes[next].input(0) == result && TakeActivation(graph, graph.nodes[next])) append(next);
  } else if (const NodeId product = GatedBy(scope, result); product != kNoNode) {
    const NodeId gate = scope.use_def().consumers(result).front();
    if (!TakeActivation(graph, graph.nodes[gate])) return;
    activation = activation == Activation::kSigmoid ? Activation::kSilu : Activation::kHardSwish;
    append(gate);
    append(product);
  } else if (const std::vector<NodeId> swish = SwishOf(scope, result); !swish.empty()) {
    baked = {OtherInput(graph.nodes[swish[0]], result)};
    activation = Activation::kSwish;
    coefficients.alpha = graph.constant(baked[0])->DoubleAt(0);
    for (const NodeId node : swish) append(node);
  }
}

void Fusion::AddTo(kit::Claim& claim) const {
  claim.nodes.insert(claim.nodes.end(), nodes.begin(), nodes.end());
  for (const ValueId constant : baked) claim.Bind(constant, UFB_USE_BAKED);
}

EpilogueArguments Fusion::Arguments(kit::Tensors tensors, int64_t channels) const {
  EpilogueArguments arguments = coefficients;
  arguments.result = FloatsOf(tensors[result]);
  arguments.result_stride = arguments.addend_stride = channels;
  if (bias != kNoValue) arguments.bias = FloatsOf(tensors[bias]);
  if (addend != kNoValue) arguments.addend = FloatsOf(tensors[addend]);
  return arguments;
}

Status RequireFloat32(const Graph& graph, const Node& node) {
  const DType dtype = graph.type(node.input(0)).dtype;
  return dtype == DType::kFloat32 ? Ok() : Unsupported("its type is {}, but the tuned kernel takes float32", dtype);
}

}  // namespace upflow::cpu
