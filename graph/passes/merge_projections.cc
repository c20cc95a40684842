#include "graph/passes/merge_projections.h"

#include <algorithm>
#include <optional>
#include <string>
#include <tuple>
#include <utility>
#include <vector>

#include "graph/ops/attention/cached_attention.h"
#include "graph/ops/attention/gated_activation.h"
#include "graph/ops/quantized/block_matmul.h"
#include "graph/passes/dead_code.h"

namespace upflow {
namespace {

using BlockProduct = ops::BlockQuantizedMatMul;

// A product with constant weights, and perhaps a constant bias.
struct Projection {
  const Node* product;
  ValueId bias = kNoValue;

  bool is_quantized() const { return product->domain == kUpflowDomain; }
};

Result<Tensor> Concatenated(const std::vector<const Tensor*>& parts, size_t axis) {
  Extents dims = parts[0]->dims();
  dims[axis] = 0;
  for (const Tensor* part : parts) dims[axis] += part->dims()[axis];
  UF_ASSIGN_OR_RETURN(Tensor whole, Tensor::Allocate(parts[0]->dtype(), dims));
  const int64_t rows = CountOf(ExtentsView(dims).first(axis));
  std::byte* to = whole.mutable_data();
  for (int64_t row = 0; row < rows; ++row) {
    for (const Tensor* part : parts) {
      const size_t size = part->byte_size() / rows;
      to = std::copy_n(part->data() + row * size, size, to);
    }
  }
  return whole;
}

class Merger {
 public:
  explicit Merger(Graph& graph) : graph_(graph), use_def_(graph) {}

  Status Run() {
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      Node& node = graph_.nodes[id];
      reader_ = id;
      if (node.Is("CachedAttention", kUpflowDomain)) UF_RETURN_IF_ERROR(MergeHeads(node));
      if (node.Is("GatedActivation", kUpflowDomain)) UF_RETURN_IF_ERROR(MergeGate(node));
    }
    if (added_.empty()) return Ok();
    std::vector<Node> nodes;
    auto added = added_.begin();
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      for (; added != added_.end() && added->first == id; ++added) nodes.push_back(std::move(added->second));
      nodes.push_back(std::move(graph_.nodes[id]));
    }
    graph_.nodes = std::move(nodes);
    passes::RemoveDeadCode(graph_);
    return Ok();
  }

 private:
  // Null unless one node is all that reads the value.
  const Node* SoleProducer(ValueId value) const {
    const NodeId id = use_def_.SoleConsumer(value) != kNoNode ? use_def_.producer(value) : kNoNode;
    return id != kNoNode ? &graph_.nodes[id] : nullptr;
  }

  std::optional<Projection> ProjectionOf(ValueId value) const {
    Projection found{SoleProducer(value)};
    if (found.product != nullptr && found.product->Is("Add")) {
      const size_t side = graph_.constant(found.product->inputs[0]) != nullptr ? 0 : 1;
      found = {SoleProducer(found.product->inputs[1 - side]), found.product->inputs[side]};
    }
    const Node* product = found.product;
    if (product == nullptr || !(product->Is("MatMul") || product->Is(BlockProduct::kName, kUpflowDomain))) return {};
    const auto is_fixed = [&](ValueId input) { return input == kNoValue || graph_.constant(input) != nullptr; };
    if (!std::all_of(product->inputs.begin() + 1, product->inputs.end(), is_fixed) || !is_fixed(found.bias)) return {};
    // Weights that another node reads would be stored twice.
    const Tensor& weights = *graph_.constant(product->inputs[1]);
    if (use_def_.SoleConsumer(product->inputs[1]) == kNoNode || weights.count() == 0) return {};
    if (!graph_.type(value).shape || (!found.is_quantized() && weights.rank() != 2)) return {};
    const Extents row = {weights.dims()[found.is_quantized() ? 0 : 1]};
    if (found.bias != kNoValue && graph_.constant(found.bias)->dims() != row) return {};
    return found;
  }

  static bool AreSiblings(const Projection& a, const Projection& b) {
    if (a.product->op != b.product->op || a.product->inputs[0] != b.product->inputs[0]) return false;
    if ((a.bias == kNoValue) != (b.bias == kNoValue)) return false;
    if (!a.is_quantized()) return true;
    const auto format = [](const Node& node) {
      const auto product = ops::As<BlockProduct>(node);
      return std::tuple(product.bits, product.block_size, node.input(BlockProduct::kZeroPoints) == kNoValue);
    };
    return format(*a.product) == format(*b.product);
  }

  // Puts a node before the reader, and gives its outputs.
  Result<std::vector<ValueId>> Add(Node node, size_t outputs = 1) {
    node.outputs.clear();
    while (node.outputs.size() < outputs) node.outputs.push_back(graph_.AddValue({.name = node.name + "/merged"}));
    UF_RETURN_IF_ERROR(InferNode(graph_, node));
    return added_.emplace_back(reader_, std::move(node)).second.outputs;
  }

  Result<std::vector<ValueId>> Add(std::string op, std::vector<ValueId> inputs, Attributes attributes = {},
                                   size_t outputs = 1) {
    return Add({.name = graph_.nodes[reader_].name,
                .op = std::move(op),
                .opset = ops::Builder::kOpset,
                .attributes = std::move(attributes),
                .inputs = std::move(inputs)},
               outputs);
  }

  Result<ValueId> Join(const std::vector<ValueId>& constants, size_t axis) {
    std::vector<const Tensor*> parts;
    parts.reserve(constants.size());
    for (const ValueId value : constants) parts.push_back(graph_.constant(value));
    UF_ASSIGN_OR_RETURN(Tensor whole, Concatenated(parts, axis));
    // The parts go at once, or the weights would be held twice.
    for (const ValueId value : constants) {
      if (use_def_.consumers(value).size() == 1 && !use_def_.is_output(value)) graph_.values[value].constant.reset();
    }
    return graph_.AddConstant(graph_.values[constants[0]].name + "/merged", std::move(whole));
  }

  // The values side by side along their last axis, or kNoValue unless they are projections of one input.
  Result<ValueId> Merge(const std::vector<ValueId>& values) {
    std::vector<Projection> siblings;
    for (const ValueId value : values) {
      const std::optional<Projection> projection = ProjectionOf(value);
      if (!projection || std::ranges::count(values, value) > 1) return kNoValue;
      if (!siblings.empty() && !AreSiblings(siblings[0], *projection)) return kNoValue;
      siblings.push_back(*projection);
    }
    Node product = *siblings[0].product;
    const bool is_quantized = siblings[0].is_quantized();
    std::vector<ValueId> parts(siblings.size());
    for (size_t input = 1; input < product.inputs.size() && product.inputs[input] != kNoValue; ++input) {
      std::ranges::transform(siblings, parts.begin(),
                             [&](const Projection& each) { return each.product->inputs[input]; });
      UF_ASSIGN_OR_RETURN(product.inputs[input], Join(parts, is_quantized ? 0 : 1));
    }
    if (is_quantized) product.attributes.Set("N", graph_.constant(product.inputs[1])->dims()[0]);
    UF_ASSIGN_OR_RETURN(std::vector<ValueId> merged, Add(std::move(product)));
    if (siblings[0].bias == kNoValue) return merged[0];
    std::ranges::transform(siblings, parts.begin(), &Projection::bias);
    UF_ASSIGN_OR_RETURN(const ValueId bias, Join(parts, 0));
    UF_ASSIGN_OR_RETURN(merged, Add("Add", {merged[0], bias}));
    return merged[0];
  }

  // The operator takes the three as one, so nothing need be split again.
  Status MergeHeads(Node& attention) {
    using enum ops::CachedAttention::Input;
    if (attention.input(kKey) == kNoValue) return Ok();
    std::vector<ValueId> rows;
    Extents packed = {0, 0, 0, 0};
    for (const size_t input : {kQuery, kKey, kValue}) {
      const Node* reshape = SoleProducer(attention.inputs[input]);
      if (reshape == nullptr || !reshape->Is("Reshape")) return Ok();
      const Type& row = graph_.type(reshape->inputs[0]);
      const Type& heads = graph_.type(attention.inputs[input]);
      if (!row.shape || !heads.shape || row.rank() != 3 || row[0] != heads[0] || row[1] != heads[1]) return Ok();
      if (!heads[2].is_static() || !heads[3].is_static() || (input != kQuery && heads[3] != packed[3])) return Ok();
      rows.push_back(reshape->inputs[0]);
      packed[2] += heads[2].value();
      packed[3] = heads[3].value();
    }
    UF_ASSIGN_OR_RETURN(const ValueId merged, Merge(rows));
    if (merged == kNoValue) return Ok();
    const ValueId shape = graph_.AddConstant(attention.name + "/heads", Tensor::FromInts(DType::kInt64, {4}, packed));
    UF_ASSIGN_OR_RETURN(const std::vector<ValueId> split, Add("Reshape", {merged, shape}));
    attention.inputs[kQuery] = split[0];
    attention.inputs[kKey] = attention.inputs[kValue] = kNoValue;
    return Ok();
  }

  // Libraries have SwiGLU as one call on the two halves.
  Status MergeGate(Node& gated) {
    if (ops::As<ops::GatedActivation>(gated).activation != ops::GatedActivation::Activation::kSilu) return Ok();
    UF_ASSIGN_OR_RETURN(const ValueId merged, Merge(gated.inputs));
    if (merged == kNoValue) return Ok();
    UF_ASSIGN_OR_RETURN(
        gated.inputs, Add("Split", {merged}, Attributes().Set("axis", int64_t{-1}).Set("num_outputs", int64_t{2}), 2));
    return Ok();
  }

  Graph& graph_;
  const UseDef use_def_;
  NodeId reader_ = kNoNode;
  std::vector<std::pair<NodeId, Node>> added_;  // Each with the node that it goes before.
};

}  // namespace

Status MergeProjections(Graph& graph) { return Merger(graph).Run(); }

}  // namespace upflow
