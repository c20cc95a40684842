#include "backends/ascend/operators/fusion.h"

#include <algorithm>

#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/operators/quantized_products.h"
#include "backends/ascend/primitives/network.h"
#include "graph/ops/attention/gated_activation.h"

namespace upflow::ascend {
namespace {

using Match = std::optional<kit::Claim>;

// The node that alone reads the result of `producer`, if it is an available `op`; else kNoNode.
NodeId FollowedBy(const kit::Partition& partition, const Node& producer, std::string_view op) {
  const NodeId next = partition.use_def().SoleConsumer(producer.output(0));
  return partition.is_available(next) && partition.graph().nodes[next].Is(op) ? next : kNoNode;
}

ValueId OtherInput(const Node& node, ValueId value) { return node.input(node.input(0) == value ? 1 : 0); }

bool IsProductWithMatrix(const Graph& graph, const Node& node) {
  return node.Is("MatMul") && graph.type(node.input(0)).rank() >= 2 && graph.type(node.input(1)).rank() == 2;
}

// One element for each position along the last axis of `data`.
bool IsRowVectorFor(const Type& vector, const Type& data) {
  return vector.dtype == data.dtype && vector.rank() == 1 && vector[0] == data.shape->back();
}

Match MatchLinear(const kit::Partition& partition, NodeId first) {
  const Graph& graph = partition.graph();
  const Node& product = graph.nodes[first];
  if (!IsProductWithMatrix(graph, product)) return {};
  const NodeId add = FollowedBy(partition, product, "Add");
  if (add == kNoNode) return {};
  const ValueId bias = OtherInput(graph.nodes[add], product.output(0));
  if (!IsRowVectorFor(graph.type(bias), graph.type(product.output(0)))) return {};
  return kit::Claim{.nodes = {first, add}};
}

Array Linear(std::span<const Op> ops) {
  return MatMul(ops[0][0], ops[0][1], {.bias = ops[1][0] ? ops[1][0] : ops[1][1]});
}

Match MatchSilu(const kit::Partition& partition, NodeId first) {
  const Node& sigmoid = partition.graph().nodes[first];
  const NodeId mul = sigmoid.Is("Sigmoid") ? FollowedBy(partition, sigmoid, "Mul") : kNoNode;
  if (mul == kNoNode || OtherInput(partition.graph().nodes[mul], sigmoid.output(0)) != sigmoid.input(0)) return {};
  return kit::Claim{.nodes = {first, mul}};
}

Array Silu(std::span<const Op> ops) { return Apply({UF_ACLNN(Silu), kCubeFloats}, {ops[0][0]}); }

// SwiGLU on the halves of a merged projection.
Match MatchSwiGlu(const kit::Partition& partition, NodeId first) {
  const Graph& graph = partition.graph();
  const Node& split = graph.nodes[first];
  if (!split.Is("Split") || split.outputs.size() != 2 || std::ranges::count(split.outputs, kNoValue) > 0) return {};
  const NodeId next = partition.use_def().SoleConsumer(split.output(0));
  if (!partition.is_available(next) || partition.use_def().SoleConsumer(split.output(1)) != next) return {};
  const Node& gated = graph.nodes[next];
  if (!gated.Is("GatedActivation", kUpflowDomain) || gated.inputs != split.outputs) return {};
  const Dim width = graph.type(split.output(0)).shape->back();
  const bool halves_rows = width.is_static() && graph.type(split.input(0)).shape->back() == 2 * width;
  if (!halves_rows || ops::As<ops::GatedActivation>(gated).activation != ops::GatedActivation::Activation::kSilu)
    return {};
  return kit::Claim{.nodes = {first, next}};
}

Array SwiGlu(std::span<const Op> ops) {
  const Array x = ops[0][0];
  const int64_t axis = x.rank() - 1;
  const int64_t width = x.dims[axis] / 2;
  if (!x.builder->Has(UF_ACLNN(SwiGlu))) {
    return Apply({UF_ACLNN(Silu), kCubeFloats}, {Slice(x, axis, 0, width)}) * Slice(x, axis, width, width);
  }
  Array y = x.builder->Temporary(x.dtype, ops[1].dims());
  x.builder->Call(UF_ACLNN(SwiGlu), {x, axis, Out{y}});
  return y;
}

constexpr Fusion kFusions[] = {
    {.name = "linear", .match = MatchLinear, .lower = Linear, .has_compiled_form = true},
    {"silu", MatchSilu, Silu},
    {"swiglu", MatchSwiGlu, SwiGlu},
    {.name = "block weights",
     .match = MatchBlockWeights,
     .lower = BlockProduct,
     .needs = UF_ACLNN(WeightQuantBatchMatmulV2),
     .has_compiled_form = true,
     .pack = PackBlockWeights},
    {.name = "byte weights",
     .match = MatchByteWeights,
     .lower = PackedByteProduct,
     .has_compiled_form = true,
     .pack = PackByteWeights},
};

}  // namespace

std::span<const Fusion> Fusions() { return kFusions; }

}  // namespace upflow::ascend
