#include <algorithm>
#include <map>
#include <utility>
#include <vector>

#include "graph/ops/quantized/linear.h"
#include "graph/ops/quantized/operands.h"
#include "graph/passes/raise.h"

namespace upflow::passes {
namespace {

bool IsOneOf(const Node& node, std::initializer_list<std::string_view> ops) {
  return node.domain.empty() && std::ranges::count(ops, node.op) != 0;
}

// One sweep, in which nodes change where they stand and new ones go before others.
class Mover {
 public:
  explicit Mover(Graph& graph) : graph_(graph), use_def_(graph) {}

  void Sweep(void (Mover::*visit)(NodeId)) {
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) (this->*visit)(id);
    if (inserted_.empty()) return;
    std::vector<Node> nodes;
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      for (auto [entry, end] = inserted_.equal_range(id); entry != end; ++entry)
        nodes.push_back(std::move(entry->second));
      nodes.push_back(std::move(graph_.nodes[id]));
    }
    graph_.nodes = std::move(nodes);
  }

  // Dequantize -> Split -> Quantize splits the bytes. The same goes for other operators that pick elements.
  void SinkDequantizer(NodeId id) {
    Node& pick = graph_.nodes[id];
    if (!IsOneOf(pick, {"Slice", "Split"})) return;
    const Node* dequantize = Producer(pick.inputs[0]);
    if (dequantize == nullptr || !Converts(*dequantize, "DequantizeLinear")) return;
    const auto is_quantized = [&](ValueId part) {
      return part != kNoValue && use_def_.SoleConsumer(part) != kNoNode &&
             Converts(graph_.nodes[use_def_.SoleConsumer(part)], "QuantizeLinear");
    };
    if (!std::ranges::all_of(pick.outputs, is_quantized)) return;
    pick.inputs[0] = dequantize->inputs[0];
    for (ValueId& part : pick.outputs) {
      Node later = *dequantize;
      later.outputs = {part};
      later.inputs[0] = part = Like(part, graph_.type(pick.inputs[0]).dtype);
      inserted_.emplace(id + 1, std::move(later));
    }
  }

  // Between two products, as in attention, the heads are rearranged and scaled. Scaling and quantising first lets the
  // first product's kernel do both, and leaves bytes to move.
  void HoistQuantizer(NodeId id) {
    if (!Converts(graph_.nodes[id], "QuantizeLinear")) return;
    std::vector<NodeId> path = {id};
    ValueId source = graph_.nodes[id].inputs[0];
    while (IsReadOnlyBy(source, path.back()) && Producer(source) != nullptr &&
           (Rearranges(*Producer(source)) || Scales(*Producer(source)))) {
      path.push_back(use_def_.producer(source));
      source = Producer(source)->inputs[0];
    }
    if (!FollowsDequantizer(source)) return;
    while (path.size() > 1 && !Rearranges(graph_.nodes[path.back()])) {
      source = graph_.nodes[path.back()].outputs[0];
      path.pop_back();
    }
    if (path.size() == 1 || graph_.type(source).shape.value_or(Shape()).empty()) return;

    const DType bytes = graph_.type(graph_.nodes[id].outputs[0]).dtype;
    for (auto step = path.rbegin(); step != path.rend(); ++step) {
      Node& node = graph_.nodes[*step];
      if (!Rearranges(node)) {
        Node earlier = node;
        earlier.inputs[0] = source;
        earlier.outputs[0] = source = Like(source, graph_.type(node.outputs[0]).dtype);
        inserted_.emplace(path.back(), std::move(earlier));
        Bypass(node, node.inputs[0]);
      }
      graph_.values[node.outputs[0]].type.dtype = bytes;
    }
    graph_.nodes[path.back()].inputs[0] = source;
  }

  // Quantising what was just dequantised, with the same scale and zero point, gives the same bytes.
  void CancelPair(NodeId id) {
    Node& quantize = graph_.nodes[id];
    const Node* dequantize = Converts(quantize, "QuantizeLinear") ? Producer(quantize.inputs[0]) : nullptr;
    if (dequantize == nullptr || !Converts(*dequantize, "DequantizeLinear")) return;
    const auto number = [&](const Node& node, size_t input) {
      return graph_.constant(node.inputs[input])->DoubleAt(0);
    };
    const double scale = number(quantize, 1);
    const bool is_same = graph_.type(dequantize->inputs[0]).dtype == graph_.type(quantize.outputs[0]).dtype &&
                         scale == number(*dequantize, 1) && number(quantize, 2) == number(*dequantize, 2);
    if (is_same && scale > 1e-30 && scale < 1e30) Bypass(quantize, dequantize->inputs[0]);
  }

 private:
  const Node* Producer(ValueId value) const {
    return use_def_.producer(value) == kNoNode ? nullptr : &graph_.nodes[use_def_.producer(value)];
  }

  bool IsNumber(ValueId value) const {
    const Tensor* constant = graph_.constant(value);
    return constant != nullptr && constant->count() == 1 && constant->rank() <= 1;
  }

  // Between float32 and bytes, with one constant scale and zero point.
  bool Converts(const Node& node, std::string_view op) const {
    if (!node.Is(op) || !IsNumber(node.inputs[1]) || !IsNumber(node.input(2))) return false;
    const bool quantizes = op == "QuantizeLinear";
    return ops::Contains(ops::kBytes, graph_.type(node.inputs[2]).dtype) &&
           graph_.type(node.inputs[1]).dtype == DType::kFloat32 &&
           graph_.type(quantizes ? node.inputs[0] : node.outputs[0]).dtype == DType::kFloat32 &&
           !(quantizes && ops::As<ops::QuantizeLinear>(node).precision);
  }

  static bool Rearranges(const Node& node) {
    return IsOneOf(node, {"Flatten", "Reshape", "Squeeze", "Transpose", "Unsqueeze"});
  }

  bool Scales(const Node& node) const {
    return IsOneOf(node, {"Div", "Mul"}) && IsNumber(node.inputs[1]) && graph_.constant(node.inputs[1])->rank() == 0;
  }

  // Its shape may be read by others.
  bool IsReadOnlyBy(ValueId value, NodeId reader) const {
    return !use_def_.is_output(value) && std::ranges::all_of(use_def_.consumers(value), [&](NodeId id) {
      return id == reader || graph_.nodes[id].Is("Shape");
    });
  }

  // At once, or after a bias.
  bool FollowsDequantizer(ValueId value) const {
    const auto is_dequantized = [&](ValueId real) {
      return Producer(real) != nullptr && Producer(real)->Is("DequantizeLinear");
    };
    const Node* node = Producer(value);
    return is_dequantized(value) ||
           (node != nullptr && node->Is("Add") && std::ranges::any_of(node->inputs, is_dequantized));
  }

  ValueId Like(ValueId value, DType dtype) {
    return graph_.AddValue({.name = fmt::format("{}/{}", graph_.values[value].name, dtype),
                            .type = {.dtype = dtype, .shape = graph_.type(value).shape}});
  }

  static void Bypass(Node& node, ValueId input) {
    node = {.name = node.name, .op = "Identity", .opset = node.opset, .inputs = {input}, .outputs = node.outputs};
  }

  Graph& graph_;
  const UseDef use_def_;
  std::multimap<NodeId, Node> inserted_;  // By the node that they go before.
};

}  // namespace

void MoveBytesNotFloats(Graph& graph) {
  if (std::ranges::none_of(graph.nodes, [](const Node& node) { return node.Is("QuantizeLinear"); })) return;
  for (const auto visit : {&Mover::SinkDequantizer, &Mover::HoistQuantizer, &Mover::CancelPair})
    Mover(graph).Sweep(visit);
}

}  // namespace upflow::passes
