#include "backends/ascend/operators/fusion.h"

#include <algorithm>

#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/cann/aclnn_transformer.h"
#include "backends/ascend/primitives/network.h"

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
  if (add == kNoNode || graph.nodes[add].attributes.Has("axis")) return {};
  const ValueId bias = OtherInput(graph.nodes[add], product.output(0));
  if (!IsRowVectorFor(graph.type(bias), graph.type(product.output(0)))) return {};
  return kit::Claim{.nodes = {first, add}};
}

Array Linear(std::span<const Op> ops) {
  return MatMul(ops[0][0], ops[0][1], {.bias = ops[1][0] ? ops[1][0] : ops[1][1]});
}

// The matrix unit reads FRACTAL_NZ, so CANN would convert other weights in every run. Its call for them has no bias.
Match MatchBlockedWeights(const kit::Partition& partition, NodeId first) {
  const Graph& graph = partition.graph();
  const Node& product = graph.nodes[first];
  if (!IsProductWithMatrix(graph, product) || product.input(0) == product.input(1)) return {};
  const Tensor* weights = graph.constant(product.input(1));
  if (weights == nullptr || weights->count() == 0 || !Contains(kF16 | kBf16, weights->dtype())) return {};
  kit::Claim claim{.nodes = {first}};
  claim.Bind(product.input(1), UFB_USE_DEVICE, Layout::kFractalNz);
  return claim;
}

Array BlockedProduct(std::span<const Op> ops) { return MatMul(ops[0][0], ops[0][1]); }

Match MatchSilu(const kit::Partition& partition, NodeId first) {
  const Node& sigmoid = partition.graph().nodes[first];
  const NodeId mul = sigmoid.Is("Sigmoid") ? FollowedBy(partition, sigmoid, "Mul") : kNoNode;
  if (mul == kNoNode || OtherInput(partition.graph().nodes[mul], sigmoid.output(0)) != sigmoid.input(0)) return {};
  return kit::Claim{.nodes = {first, mul}};
}

Array Silu(std::span<const Op> ops) { return Apply({UF_ACLNN(Silu), kCubeFloats}, {ops[0][0]}); }

// Matches x * cos + Concat(-second half of x, first half of x) * sin, backwards from the Add.
class RotaryMatcher {
 public:
  explicit RotaryMatcher(const kit::Partition& partition) : partition_(partition), graph_(partition.graph()) {}

  Match EndingAt(NodeId add, size_t rotated_term, size_t rotated_factor) {
    nodes_ = {add};
    const Node* straight = Producer(&graph_.nodes[add], 1 - rotated_term, "Mul");
    const Node* concat = Producer(Producer(&graph_.nodes[add], rotated_term, "Mul"), rotated_factor, "Concat");
    const Node* second = Producer(Producer(concat, 0, "Neg"), 0, "Slice");
    const Node* first = Producer(concat, 1, "Slice");
    if (straight == nullptr || first == nullptr || second == nullptr || concat->inputs.size() != 2) return {};
    const ValueId x = first->input(0);
    const Type& type = graph_.type(x);
    const bool is_rotation = second->input(0) == x && std::ranges::count(straight->inputs, x) == 1 &&
                             type.rank() == 4 && TakesHalf(*first, 0) && TakesHalf(*second, 1) &&
                             graph_.type(concat->output(0)).shape == type.shape;
    if (!is_rotation || graph_.type(graph_.nodes[add].output(0)).shape != type.shape) return {};
    std::ranges::sort(nodes_);
    return kit::Claim{.nodes = nodes_};
  }

 private:
  // The available `op` that computes this input for `reader` alone, which joins the match; else null.
  const Node* Producer(const Node* reader, size_t input, std::string_view op) {
    if (reader == nullptr || reader->input(input) == kNoValue) return nullptr;
    const NodeId id = partition_.use_def().producer(reader->input(input));
    if (!partition_.is_available(id) || !graph_.nodes[id].Is(op)) return nullptr;
    if (partition_.use_def().SoleConsumer(reader->input(input)) == kNoNode) return nullptr;
    nodes_.push_back(id);
    return &graph_.nodes[id];
  }

  bool TakesHalf(const Node& slice, int64_t half) const {
    const Dim& size = graph_.type(slice.input(0))[3];
    const auto is_unknown = [&](ValueId bound) { return bound != kNoValue && graph_.constant(bound) == nullptr; };
    if (!size.is_static() || std::any_of(slice.inputs.begin() + 1, slice.inputs.end(), is_unknown)) return false;
    // That the other axes keep their length is checked on the Concat; here, that none is reversed.
    const auto bound = [&](size_t input) { return graph_.constant(slice.input(input)); };
    const auto parsed =
        ops::Slice::Parse(slice, Extents{2, 2, 2, size.value()}, bound(1), bound(2), bound(3), bound(4));
    return parsed.ok() && std::ranges::count(parsed->ranges, 1, &ops::SliceRange::step) == 4 &&
           2 * parsed->ranges[3].count == size.value() && 2 * parsed->ranges[3].start == half * size.value();
  }

  const kit::Partition& partition_;
  const Graph& graph_;
  std::vector<NodeId> nodes_;
};

Match MatchRotary(const kit::Partition& partition, NodeId first) {
  constexpr int kLongestPath = 4;  // From a Slice through Neg, Concat and Mul.
  const std::vector<Node>& nodes = partition.graph().nodes;
  NodeId add = first;
  for (int step = 0; step < kLongestPath && !nodes[add].Is("Add"); ++step) {
    add = nodes[add].output(0) != kNoValue ? partition.use_def().SoleConsumer(nodes[add].output(0)) : kNoNode;
    if (!partition.is_available(add)) return {};
  }
  if (!nodes[add].Is("Add")) return {};
  for (const size_t sides : {0, 1, 2, 3}) {
    Match match = RotaryMatcher(partition).EndingAt(add, sides / 2, sides % 2);
    if (match && match->nodes.front() == first) return match;
  }
  return {};
}

Array Rotary(std::span<const Op> ops) {
  constexpr int64_t kRotateHalves = 0;
  const Array x = std::ranges::find_if(ops, [](const Op& op) { return op.node().Is("Slice"); })->inputs()[0];
  Array cos;
  Array sin;
  for (const Op& mul : ops) {
    if (!mul.node().Is("Mul")) continue;
    // Only the product with the cosines has both its factors from outside.
    const size_t table = !mul[0] || (mul[1] && mul[0].storage == x.storage) ? 1 : 0;
    (mul[0] && mul[1] ? cos : sin) = WithRank(mul[table], 4);
  }
  Extents dims = BroadcastDims(cos.dims, sin.dims);
  dims[3] = x.dims[3];
  Array y = x.builder->Temporary(x.dtype, x.dims);
  x.builder->Call(UF_ACLNN(RotaryPositionEmbedding),
                  {x, Contiguous(Expand(cos, dims)), Contiguous(Expand(sin, dims)), kRotateHalves, Out{y}});
  return y;
}

constexpr Fusion kFusions[] = {
    {.name = "linear", .match = MatchLinear, .lower = Linear, .has_compiled_form = true},
    {"fractal_nz", MatchBlockedWeights, BlockedProduct, UF_ACLNN(MatmulWeightNz)},
    {"silu", MatchSilu, Silu},
    {"rotary", MatchRotary, Rotary, UF_ACLNN(RotaryPositionEmbedding)},
};

}  // namespace

std::span<const Fusion> Fusions() { return kFusions; }

}  // namespace upflow::ascend
