// ONNX has a converter for this, but it trusts the model, and needs sorted nodes and true declarations.

#include "graph/onnx/old_opsets.h"

#include <algorithm>
#include <numeric>

#include "graph/onnx/proto.h"
#include "graph/ops/op.h"

namespace upflow::onnx {
namespace {

constexpr int kOldestOpset = 7;

Result<int64_t> RankOf(const Graph& graph, const Node& node, size_t input) {
  if (node.input(input) == kNoValue) return InvalidModel("input {} is missing, but is required", input);
  const Type& type = graph.type(node.inputs[input]);
  if (type.shape) return std::ssize(*type.shape);
  return Unsupported("the rank of input {} must be known below opset {}; export with a newer one", input, kOldestOpset);
}

// Old broadcasting lines input 1 up with an axis of input 0, and new broadcasting with its end.
Status AlignWithAxis(Graph& graph, Node& node, int64_t axis) {
  UF_ASSIGN_OR_RETURN(const int64_t rank, RankOf(graph, node, 0));
  UF_ASSIGN_OR_RETURN(const int64_t own_rank, RankOf(graph, node, 1));
  if (axis < -rank || axis > rank - own_rank || (axis < 0 && -axis < own_rank)) {
    return InvalidModel("axis is {}, where an input of rank {} does not fit into one of rank {}", axis, own_rank, rank);
  }
  std::vector<int64_t> axes((axis < 0 ? 0 : rank) - axis - own_rank);
  if (axes.empty()) return Ok();
  std::iota(axes.begin(), axes.end(), own_rank);
  Node unsqueeze{.name = node.name, .op = "Unsqueeze", .opset = kOldestOpset, .inputs = {node.inputs[1]}};
  unsqueeze.attributes.Set("axes", std::move(axes));
  unsqueeze.outputs = {node.inputs[1] = graph.AddValue({.name = node.name + "/aligned"})};
  return InferNode(graph, graph.nodes.emplace_back(std::move(unsqueeze)));
}

Status UpgradeBroadcast(Graph& graph, Node& node) {
  UF_ASSIGN_OR_RETURN(const bool broadcasts, node.attributes.Flag("broadcast", false));
  if (!broadcasts || !node.attributes.Has("axis")) return Ok();
  UF_ASSIGN_OR_RETURN(const int64_t axis, node.attributes.Int("axis"));
  return AlignWithAxis(graph, node, axis);
}

// A list of slopes has one for each channel.
Status UpgradePRelu(Graph& graph, Node& node) {
  UF_ASSIGN_OR_RETURN(const int64_t rank, RankOf(graph, node, 0));
  UF_ASSIGN_OR_RETURN(const int64_t slope_rank, RankOf(graph, node, 1));
  return slope_rank == 1 && rank > 2 ? AlignWithAxis(graph, node, 1) : Ok();
}

Status UpgradeCast(Graph& /*graph*/, Node& node) {
  UF_ASSIGN_OR_RETURN(const std::string name, node.attributes.String("to"));
  proto::TensorProto::DataType number{};
  if (!proto::TensorProto::DataType_Parse(name, &number)) return InvalidModel("\"{}\" is no element type", name);
  node.attributes.Set("to", int64_t{number});
  return Ok();
}

Status UpgradeConcat(Graph& /*graph*/, Node& node) {
  if (!node.attributes.Has("axis")) node.attributes.Set("axis", int64_t{1});
  return Ok();
}

Status UpgradePad(Graph& /*graph*/, Node& node) {
  UF_ASSIGN_OR_RETURN(std::vector<int64_t> pads, node.attributes.Ints("paddings"));
  node.attributes.Set("pads", std::move(pads));
  return Ok();
}

Status UpgradeReshape(Graph& graph, Node& node) {
  UF_ASSIGN_OR_RETURN(const std::vector<int64_t> shape, node.attributes.Ints("shape"));
  node.inputs.push_back(
      graph.AddConstant(node.name + "/shape", Tensor::FromInts(DType::kInt64, {std::ssize(shape)}, shape)));
  return Ok();
}

Status UpgradeSelu(Graph& /*graph*/, Node& node) {
  if (!node.attributes.Has("alpha")) node.attributes.Set("alpha", 1.6732F);
  if (!node.attributes.Has("gamma")) node.attributes.Set("gamma", 1.0507F);
  return Ok();
}

Status UpgradeUpsample(Graph& /*graph*/, Node& node) {
  UF_ASSIGN_OR_RETURN(const float height, node.attributes.Float("height_scale"));
  UF_ASSIGN_OR_RETURN(const float width, node.attributes.Float("width_scale"));
  node.attributes.Set("scales", std::vector{1.0F, 1.0F, height, width});
  return Ok();
}

Status Refuse(Graph& /*graph*/, Node& /*node*/) {
  return Unsupported("this first version of the operator is not supported; export with opset {} or later",
                     kOldestOpset);
}

struct Change {
  std::string_view op;
  int opset;  // The first that has the new form.
  Status (*upgrade)(Graph& graph, Node& node);
};

// The other operators only lost attributes that do not matter to inference.
constexpr Change kChanges[] = {
    {"Add", 7, UpgradeBroadcast},  {"And", 7, UpgradeBroadcast},
    {"Cast", 6, UpgradeCast},      {"Concat", 4, UpgradeConcat},
    {"Div", 7, UpgradeBroadcast},  {"Equal", 7, UpgradeBroadcast},
    {"GlobalLpPool", 2, Refuse},   {"Greater", 7, UpgradeBroadcast},
    {"Less", 7, UpgradeBroadcast}, {"LpPool", 2, Refuse},
    {"Mul", 7, UpgradeBroadcast},  {"Or", 7, UpgradeBroadcast},
    {"PRelu", 7, UpgradePRelu},    {"Pad", 2, UpgradePad},
    {"Pow", 7, UpgradeBroadcast},  {"Reshape", 5, UpgradeReshape},
    {"Selu", 6, UpgradeSelu},      {"Sub", 7, UpgradeBroadcast},
    {"Tile", 6, Refuse},           {"Upsample", 7, UpgradeUpsample},
    {"Xor", 7, UpgradeBroadcast},
};

}  // namespace

int WorkingOpset(std::string_view domain, int opset) {
  return domain.empty() && opset > 0 ? std::max(opset, kOldestOpset) : opset;
}

Status UpgradeOldNode(Graph& graph, Node& node, int old_opset) {
  const Change* change = std::ranges::find(kChanges, node.op, &Change::op);
  return change != std::end(kChanges) && old_opset < change->opset ? change->upgrade(graph, node) : Ok();
}

}  // namespace upflow::onnx
