#include <algorithm>
#include <optional>
#include <string>
#include <string_view>
#include <utility>
#include <vector>

#include "graph/ops/linear/matmul.h"
#include "graph/ops/quantized/concat.h"
#include "graph/ops/quantized/elementwise.h"
#include "graph/ops/quantized/gather.h"
#include "graph/ops/quantized/linear.h"
#include "graph/ops/quantized/pool.h"
#include "graph/ops/quantized/product.h"
#include "graph/ops/quantized/resize.h"
#include "graph/passes/raise.h"

namespace upflow::passes {
namespace {

using Values = std::vector<ValueId>;

Node Whole(std::string_view op, std::initializer_list<Values> inputs, Attributes attributes = {}) {
  Node node{
      .domain = std::string(kUpflowDomain), .op = std::string(op), .opset = 1, .attributes = std::move(attributes)};
  for (const Values& part : inputs) node.inputs.insert(node.inputs.end(), part.begin(), part.end());
  return node;
}

Attributes WithExactSums(Attributes attributes = {}) {
  attributes.Set(ops::QuantizedProduct::kExactSums, int64_t{1});
  return attributes;
}

// The matchers only find the operands. Whether those suit the whole operator is for its own rule to say.
class Raiser {
 public:
  explicit Raiser(Graph& graph) : graph_(graph), use_def_(graph) {}

  void Run() {
    for (Node& node : graph_.nodes) {
      if (node.domain.empty() && node.outputs.size() == 1) Visit(node);
    }
    graph_.nodes.insert(graph_.nodes.begin(), transposes_.begin(), transposes_.end());
  }

 private:
  void Visit(Node& node) {
    if (node.Is("DequantizeLinear")) Respell(node);
    if (std::optional<Node> whole = MatchIntegers(node)) {
      Replace(node, *std::move(whole), node.name);
      return;
    }
    Node* quantize = QuantizerOf(node.outputs[0]);
    const Values result = quantize != nullptr ? Values{quantize->inputs[1], quantize->inputs[2]} : Values(2, kNoValue);
    std::optional<Node> whole = MatchProduct(node, result);
    if (!whole && quantize != nullptr) whole = MatchRequantized(node, result);
    if (whole) Replace(quantize != nullptr ? *quantize : node, *std::move(whole), node.name);
  }

  void Replace(Node& last, Node whole, const std::string& name) {
    while (whole.inputs.back() == kNoValue) whole.inputs.pop_back();
    const auto is_ranked = [&](ValueId value) { return value == kNoValue || graph_.type(value).shape; };
    if (!std::ranges::all_of(whole.inputs, is_ranked)) return;
    whole.name = name;
    whole.outputs = last.outputs;
    if (InferNode(graph_, whole).ok()) last = std::move(whole);
  }

  const Node* Producer(ValueId value, std::string_view op) const {
    const NodeId id = value == kNoValue ? kNoNode : use_def_.producer(value);
    return id != kNoNode && graph_.nodes[id].Is(op) ? &graph_.nodes[id] : nullptr;
  }

  // The same, if nothing else reads the value.
  const Node* SoleProducer(ValueId value, std::string_view op) const {
    return use_def_.SoleConsumer(value) != kNoNode ? Producer(value, op) : nullptr;
  }

  bool IsSingle(ValueId value) const {
    const Type& type = graph_.type(value);
    return type.shape && type.rank() <= 1 && ProductOf(*type.shape) == 1;
  }

  // Decompositions spell it so, and one that other nodes still read must merge with theirs.
  void Respell(Node& dequantize) const {
    const ValueId scale = dequantize.inputs[1];
    if (!IsSingle(scale) || graph_.type(dequantize.outputs[0]).dtype != graph_.type(scale).dtype) return;
    dequantize.opset = ops::Builder::kOpset;
    dequantize.attributes = {};
  }

  Node* QuantizerOf(ValueId real) {
    const NodeId id = use_def_.SoleConsumer(real);
    if (id == kNoNode || !graph_.nodes[id].Is("QuantizeLinear")) return nullptr;
    Node& node = graph_.nodes[id];
    const bool is_plain = node.inputs[0] == real && node.input(2) != kNoValue && IsSingle(node.inputs[1]) &&
                          !ops::Parse<ops::QuantizeLinear>(node)->precision;
    return is_plain ? &node : nullptr;
  }

  // The integers, scale and zero point that `real` is made of. Several scales must run along `axis`.
  std::optional<Values> OperandOf(ValueId real, std::optional<int64_t> axis = {}) const {
    const Node* node = Producer(real, "DequantizeLinear");
    if (node == nullptr || graph_.type(real).dtype != DType::kFloat32 || !graph_.type(real).shape) return std::nullopt;
    if (graph_.type(node->inputs[1]).dtype != DType::kFloat32) return std::nullopt;
    if (!IsSingle(node->inputs[1])) {
      const ops::DequantizeLinear op = *ops::Parse<ops::DequantizeLinear>(*node);
      const int64_t rank = graph_.type(real).rank();
      const bool is_same_axis = axis && (op.axis == *axis || op.axis == *axis + (*axis < 0 ? rank : -rank));
      if (!is_same_axis || op.block_size != 0) return std::nullopt;
    }
    return Values{node->inputs[0], node->inputs[1], node->input(2)};
  }

  std::optional<Node> MatchProduct(const Node& node, const Values& result) {
    if (!node.Is("Conv") && !node.Is("MatMul") && !node.Is("Gemm")) return std::nullopt;
    ops::Gemm gemm{.alpha = 1, .beta = 1};
    if (node.Is("Gemm")) gemm = ops::As<ops::Gemm>(node);
    const std::optional<Values> a = OperandOf(node.inputs[0]);
    std::optional<Values> b = OperandOf(node.inputs[1], node.Is("Conv") || gemm.transpose_b ? 0 : -1);
    if (!a || !b || gemm.alpha != 1 || gemm.beta != 1 || gemm.transpose_a) return std::nullopt;
    if (node.Is("Conv")) return Whole(ops::QuantizedConv::kName, {*a, *b, result, {node.input(2)}}, node.attributes);
    if (gemm.transpose_b) {
      if (graph_.constant(b->front()) == nullptr) return std::nullopt;
      Node transpose{.name = node.name, .op = "Transpose", .opset = node.opset, .inputs = {b->front()}};
      transpose.outputs = {b->front() = graph_.AddValue({.name = node.name + "/weights"})};
      if (!InferNode(graph_, transpose).ok()) return std::nullopt;
      transposes_.push_back(std::move(transpose));
    }
    return Whole(ops::QuantizedMatMul::kName, {*a, *b, result, {node.input(2)}});
  }

  // The operators that gain nothing unless their result is quantised too.
  std::optional<Node> MatchRequantized(const Node& node, const Values& result) const {
    const std::optional<Values> x = OperandOf(node.input(0));
    if (!x) return std::nullopt;
    if (node.Is("AveragePool") || node.Is("GlobalAveragePool") || node.Is("MaxPool")) {
      return Whole(ops::QuantizedPool::kName, {*x, result}, Attributes(node.attributes).Set("pool", node.op));
    }
    if (node.Is("Resize")) {
      return Whole(ops::QuantizedResize::kName, {*x, result, {node.input(1), node.input(2), node.input(3)}},
                   node.attributes);
    }
    Values operands;
    for (const ValueId input : node.inputs) {
      const std::optional<Values> operand = OperandOf(input);
      if (!operand) return std::nullopt;
      operands.insert(operands.end(), operand->begin(), operand->end());
    }
    if (node.Is("Add")) return Whole(ops::QuantizedBinary::kAdd, {operands, result});
    if (node.Is("Mul")) return Whole(ops::QuantizedBinary::kMul, {operands, result});
    if (node.Is("Concat")) return Whole(ops::QuantizedConcat::kName, {result, operands}, node.attributes);
    return std::nullopt;
  }

  // The groups that begin with integers.
  std::optional<Node> MatchIntegers(const Node& node) {
    if (node.Is("QLinearConv")) return Whole(ops::QuantizedConv::kName, {node.inputs}, WithExactSums(node.attributes));
    // Its list of scales for the left operand runs along the rows.
    if (node.Is("QLinearMatMul") && IsSingle(node.inputs[1])) {
      return Whole(ops::QuantizedMatMul::kName, {node.inputs}, WithExactSums());
    }
    if (node.Is("Mul")) return MatchScaledSums(node);
    if (node.Is("Gather")) return MatchLookup(node, OperandOf(node.inputs[0]));
    const Node* gather = node.Is("DequantizeLinear") ? SoleProducer(node.inputs[0], "Gather") : nullptr;
    std::optional<Values> table = gather != nullptr ? OperandOf(node.outputs[0]) : std::nullopt;
    if (!table) return std::nullopt;
    table->front() = gather->inputs[0];
    return MatchLookup(*gather, table);
  }

  std::optional<Node> MatchLookup(const Node& gather, const std::optional<Values>& table) const {
    const Tensor* integers = table ? graph_.constant(table->front()) : nullptr;
    if (integers == nullptr || !ops::Contains(ops::kBytes, integers->dtype())) return std::nullopt;
    return Whole(ops::QuantizedGather::kName, {*table, {gather.inputs[1]}}, gather.attributes);
  }

  // Cast(MatMulInteger()) * (a_scale * b_scale), as dynamic quantisation has it.
  std::optional<Node> MatchScaledSums(const Node& mul) const {
    for (const size_t side : {0, 1}) {
      const Node* cast = SoleProducer(mul.inputs[side], "Cast");
      const Node* sums = cast != nullptr ? SoleProducer(cast->inputs[0], "MatMulInteger") : nullptr;
      const Node* scales = Producer(mul.inputs[1 - side], "Mul");
      if (sums == nullptr || scales == nullptr) continue;
      if (graph_.type(mul.outputs[0]).shape != graph_.type(sums->outputs[0]).shape) continue;
      const Values a = {sums->inputs[0], scales->inputs[0], sums->input(2)};
      const Values b = {sums->inputs[1], scales->inputs[1], sums->input(3)};
      return Whole(ops::QuantizedMatMul::kName, {a, b}, WithExactSums());
    }
    return std::nullopt;
  }

  Graph& graph_;
  const UseDef use_def_;
  std::vector<Node> transposes_;  // Of constants, so they can go first.
};

}  // namespace

void RaiseQuantizedGroups(Graph& graph) { Raiser(graph).Run(); }

}  // namespace upflow::passes
