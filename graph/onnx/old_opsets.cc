// ONNX has a converter for this, but it trusts the model, and needs sorted nodes and true declarations.

#include "graph/onnx/old_opsets.h"

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>
#include <string>
#include <vector>

#include "graph/onnx/proto.h"
#include "graph/ops/control/control_flow.h"
#include "graph/ops/definition.h"
#include "graph/ops/elementwise/cast.h"
#include "graph/ops/image/resize.h"

namespace upflow::onnx {
namespace {

using ops::Builder;
using ops::Expr;

constexpr int kOldestOpset = 7;

Status SetInput(Graph& graph, Node& node, size_t input, Tensor value) {
  if (node.input(input) != kNoValue) return InvalidModel("it has an input {}, which its opset does not have", input);
  node.inputs.resize(std::max(node.inputs.size(), input + 1), kNoValue);
  node.inputs[input] = graph.AddConstant(fmt::format("{}/input{}", node.name, input), std::move(value));
  return Ok();
}

// Sets an attribute of the newer form, which the node must not have of its own.
Status SetImplied(Node& node, std::string_view attribute, Attribute value) {
  if (node.attributes.Has(attribute)) {
    return InvalidModel("it has an attribute \"{}\", which its opset does not have", attribute);
  }
  node.attributes.Set(attribute, std::move(value));
  return Ok();
}

Status MoveList(Graph& graph, Node& node, std::string_view attribute, size_t input) {
  if (!node.attributes.Has(attribute)) return Ok();
  UF_ASSIGN_OR_RETURN(const std::vector<int64_t> list, node.attributes.Ints(attribute));
  return SetInput(graph, node, input, Tensor::FromInts(DType::kInt64, {std::ssize(list)}, list));
}

// The input has the type of the data.
Status MoveNumber(Graph& graph, Node& node, std::string_view attribute, size_t input) {
  if (!node.attributes.Has(attribute) || node.input(0) == kNoValue) return Ok();
  UF_ASSIGN_OR_RETURN(const double number, node.attributes.Float(attribute));
  const DType dtype = graph.type(node.inputs[0]).dtype;
  if (!ops::Contains(ops::kReals, dtype))
    return InvalidModel("\"{}\" is a number, but input 0 is {}", attribute, dtype);
  return SetInput(graph, node, input, Tensor::FromDoubles(dtype, {}, std::array{number}));
}

// Gives the node new inputs, which `make_inputs` computes from its present ones.
template <class MakeInputs>
Status Rewire(Graph& graph, Node& node, const MakeInputs& make_inputs) {
  const Node original{.name = node.name, .op = node.op, .inputs = node.inputs};
  Builder b(graph, original);
  const std::vector<Expr> inputs = make_inputs(b);
  UF_RETURN_IF_ERROR(b.Finish().status());
  node.inputs.resize(inputs.size());
  std::ranges::transform(inputs, node.inputs.begin(), &Expr::id);
  return Ok();
}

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
  return Rewire(graph, node,
                [&](Builder& b) { return std::vector{b.Input(0), b.Op("Unsqueeze", {b.Input(1), b.Ints(axes)})}; });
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

Status RenamePaddings(Graph& /*graph*/, Node& node) {
  UF_ASSIGN_OR_RETURN(std::vector<int64_t> pads, node.attributes.Ints("paddings"));
  return SetImplied(node, "pads", std::move(pads));
}

Status UpgradeReshape(Graph& graph, Node& node) {
  if (!node.attributes.Has("shape")) node.attributes.Set("shape", Extents());
  return MoveList(graph, node, "shape", 1);
}

Status UpgradeSelu(Graph& /*graph*/, Node& node) {
  if (!node.attributes.Has("alpha")) node.attributes.Set("alpha", 1.6732F);
  if (!node.attributes.Has("gamma")) node.attributes.Set("gamma", 1.0507F);
  return Ok();
}

Status ListUpsampleScales(Graph& /*graph*/, Node& node) {
  UF_ASSIGN_OR_RETURN(const float height, node.attributes.Float("height_scale"));
  UF_ASSIGN_OR_RETURN(const float width, node.attributes.Float("width_scale"));
  return SetImplied(node, "scales", std::vector{1.0F, 1.0F, height, width});
}

Status UpgradeAxes(Graph& graph, Node& node) { return MoveList(graph, node, "axes", 1); }

// Asking for the statistics is what selected training.
Status UpgradeBatchNorm(Graph& /*graph*/, Node& node) {
  return node.outputs.size() > 1 ? SetImplied(node, "training_mode", int64_t{1}) : Ok();
}

Status UpgradeClip(Graph& graph, Node& node) {
  UF_RETURN_IF_ERROR(MoveNumber(graph, node, "min", 1));
  return MoveNumber(graph, node, "max", 2);
}

Status UpgradeDft(Graph& graph, Node& node) {
  UF_ASSIGN_OR_RETURN(const int64_t axis, node.attributes.Int("axis", 1));
  return SetInput(graph, node, 2, Tensor::FromInts(DType::kInt64, {}, std::array{axis}));
}

// The mask had the type of the data. Nothing is dropped in inference, so it is all ones.
Status UpgradeDropoutMask(Graph& graph, Node& node) {
  if (node.outputs.size() != 2 || node.outputs[1] == kNoValue) return Ok();
  Node data{
      .name = node.name, .op = "Identity", .opset = node.opset, .inputs = node.inputs, .outputs = {node.outputs[0]}};
  UF_RETURN_IF_ERROR(InferNode(graph, graph.nodes.emplace_back(std::move(data))));
  node = {.name = node.name, .op = "Expand", .inputs = node.inputs, .outputs = {node.outputs[1]}};
  return Rewire(graph, node,
                [](Builder& b) { return std::vector{b.Real(1, b.dtype(b.Input(0))), b.Op("Shape", {b.Input(0)})}; });
}

// There was one scale and one bias for each group.
Status UpgradeGroupNorm(Graph& graph, Node& node) {
  UF_ASSIGN_OR_RETURN(const int64_t groups, node.attributes.Int("num_groups"));
  if (groups < 1) return Ok();
  return Rewire(graph, node, [&](Builder& b) {
    const Expr shape = b.List({b.Ints({groups}), b.Op("Div", {b.Extent(b.Input(0), 1), b.Int(groups)})});
    const auto for_channels = [&](Expr each) {
      return b.Reshape(b.Op("Expand", {b.Reshape(each, {groups, 1}), shape}), {-1});
    };
    return std::vector{b.Input(0), for_channels(b.Input(1)), for_channels(b.Input(2))};
  });
}

// A negative index selected nothing.
Status UpgradeOneHot(Graph& graph, Node& node) {
  return Rewire(graph, node, [](Builder& b) {
    const Expr indices = b.Cast(b.Input(0), DType::kInt64);
    return std::vector{b.Op("Where", {b.Op("Less", {indices, b.Int(0)}), b.Int(INT64_MAX), indices}), b.Input(1),
                       b.Input(2)};
  });
}

Status UpgradePad(Graph& graph, Node& node) {
  UF_RETURN_IF_ERROR(MoveList(graph, node, "pads", 1));
  return MoveNumber(graph, node, "value", 2);
}

// The scales were input 1, and there was one way to map coordinates.
Status UpgradeResize(Graph& graph, Node& node) {
  if (node.inputs.size() != 2)
    return InvalidModel("it has {} inputs, but takes the data and scales", node.inputs.size());
  const Tensor* scales = graph.constant(node.inputs[1]);
  bool may_shrink = scales == nullptr || scales->dtype() != DType::kFloat32;
  for (int64_t axis = 0; !may_shrink && axis < scales->count(); ++axis) may_shrink = scales->DoubleAt(axis) < 1;
  node.inputs.insert(node.inputs.begin() + 1, kNoValue);
  UF_RETURN_IF_ERROR(SetImplied(node, "coordinate_transformation_mode", std::string("asymmetric")));
  return SetImplied(node, "nearest_mode", std::string(may_shrink ? ops::Resize::kRoundByScale : "floor"));
}

Status UpgradeRoiAlign(Graph& /*graph*/, Node& node) {
  constexpr std::string_view kMode = "coordinate_transformation_mode";
  if (!node.attributes.Has(kMode)) node.attributes.Set(kMode, "output_half_pixel");
  return Ok();
}

Status UpgradeScan(Graph& /*graph*/, Node& node) {
  UF_ASSIGN_OR_RETURN(std::vector<int64_t> directions, node.attributes.Ints("directions"));
  node.attributes.Set(ops::Scan::kBatched, int64_t{1});
  return SetImplied(node, "scan_input_directions", std::move(directions));
}

Status UpgradeSlice(Graph& graph, Node& node) {
  UF_RETURN_IF_ERROR(MoveList(graph, node, "starts", 1));
  UF_RETURN_IF_ERROR(MoveList(graph, node, "ends", 2));
  return MoveList(graph, node, "axes", 3);
}

// The axes from "axis" on were treated as one.
Status UpgradeSoftmax(Graph& graph, Node& node) {
  UF_ASSIGN_OR_RETURN(const int64_t axis, node.attributes.Int("axis", 1));
  node.attributes.Set("axis", axis);
  if (axis == -1 || node.inputs.size() != 1 || node.inputs[0] == kNoValue) return Ok();
  if (const std::optional<Shape>& shape = graph.type(node.inputs[0]).shape) {
    UF_ASSIGN_OR_RETURN(const size_t first, ops::ResolveAxis(axis, shape->size()));
    if (ProductOf(std::span(*shape).subspan(first + 1)) == 1) return Ok();
  }
  UF_RETURN_IF_ERROR(Rewire(graph, node, [&](Builder& b) {
    return std::vector{b.Op(node.op, {b.Op("Flatten", {b.Input(0)}, {{"axis", axis}})}), b.Op("Shape", {b.Input(0)})};
  }));
  node = {.name = node.name, .op = "Reshape", .opset = Builder::kOpset, .inputs = node.inputs, .outputs = node.outputs};
  node.attributes.Set("allowzero", int64_t{1});
  return Ok();
}

Status UpgradeSplit(Graph& graph, Node& node) { return MoveList(graph, node, "split", 1); }

Status UpgradeTopK(Graph& graph, Node& node) {
  UF_ASSIGN_OR_RETURN(const int64_t k, node.attributes.Int("k"));
  return SetInput(graph, node, 1, Tensor::FromInts(DType::kInt64, {1}, std::array{k}));
}

Status MoveUpsampleScales(Graph& graph, Node& node) {
  UF_ASSIGN_OR_RETURN(const std::vector<float> given, node.attributes.Floats("scales"));
  const std::vector<double> scales(given.begin(), given.end());
  return SetInput(graph, node, 1, Tensor::FromDoubles(DType::kFloat32, {std::ssize(scales)}, scales));
}

// The exponent was a float.
Status UpgradeLpPool(Graph& /*graph*/, Node& node) {
  UF_ASSIGN_OR_RETURN(const float p, node.attributes.Float("p", 2));
  if (p != std::floor(p) || std::abs(p) > 1e9F) return Unsupported("p is {}, but only whole numbers are supported", p);
  node.attributes.Set("p", static_cast<int64_t>(p));
  return Ok();
}

// It took a count and one axis.
Status UpgradeTile(Graph& graph, Node& node) {
  if (node.input(1) == kNoValue || node.input(2) == kNoValue) return InvalidModel("it needs 3 inputs below opset 6");
  UF_ASSIGN_OR_RETURN(const int64_t rank, RankOf(graph, node, 0));
  Extents axes(rank);
  std::iota(axes.begin(), axes.end(), 0);
  return Rewire(graph, node, [&](Builder& b) {
    const Expr is_chosen = b.Op("Equal", {b.Ints(axes), b.Cast(b.Input(2), DType::kInt64)});
    return std::vector{b.Input(0), b.Op("Where", {is_chosen, b.Cast(b.Input(1), DType::kInt64), b.Ints({1})})};
  });
}

struct Change {
  std::string_view op;
  int opset;  // The first that has the new form.
  Status (*upgrade)(Graph& graph, Node& node);
  std::array<std::string_view, 3> lost_attributes;
};

// In the order in which they apply to one operator. A row without a function only drops what no result depends on.
constexpr Change kChanges[] = {
    {"Add", 7, UpgradeBroadcast, {"axis", "broadcast"}},
    {"And", 7, UpgradeBroadcast, {"axis", "broadcast"}},
    {"BatchNormalization", 7, nullptr, {"is_test"}},
    {"BatchNormalization", 14, UpgradeBatchNorm},
    {"Cast", 6, UpgradeCast},
    {"Clip", 11, UpgradeClip, {"max", "min"}},
    {"Concat", 4, UpgradeConcat},
    {"DFT", 20, UpgradeDft, {"axis"}},
    {"Div", 7, UpgradeBroadcast, {"axis", "broadcast"}},
    {"Dropout", 7, nullptr, {"is_test"}},
    {"Dropout", 10, UpgradeDropoutMask},
    {"Dropout", 12, nullptr, {"ratio"}},
    {"Equal", 7, UpgradeBroadcast, {"axis", "broadcast"}},
    {"GRU", 7, nullptr, {"output_sequence"}},
    {"Gemm", 7, nullptr, {"broadcast"}},
    {"GlobalLpPool", 2, UpgradeLpPool},
    {"Greater", 7, UpgradeBroadcast, {"axis", "broadcast"}},
    {"GroupNormalization", 21, UpgradeGroupNorm},
    {"Hardmax", 13, UpgradeSoftmax},
    {"LSTM", 7, nullptr, {"output_sequence"}},
    {"Less", 7, UpgradeBroadcast, {"axis", "broadcast"}},
    {"LogSoftmax", 13, UpgradeSoftmax},
    {"LpPool", 2, UpgradeLpPool},
    {"Mul", 7, UpgradeBroadcast, {"axis", "broadcast"}},
    {"OneHot", 11, UpgradeOneHot},
    {"Or", 7, UpgradeBroadcast, {"axis", "broadcast"}},
    {"PRelu", 7, UpgradePRelu},
    {"Pad", 2, RenamePaddings, {"paddings"}},
    {"Pad", 11, UpgradePad, {"pads", "value"}},
    {"Pow", 7, UpgradeBroadcast, {"axis", "broadcast"}},
    {"RNN", 7, nullptr, {"output_sequence"}},
    {"ReduceL1", 18, UpgradeAxes, {"axes"}},
    {"ReduceL2", 18, UpgradeAxes, {"axes"}},
    {"ReduceLogSum", 18, UpgradeAxes, {"axes"}},
    {"ReduceLogSumExp", 18, UpgradeAxes, {"axes"}},
    {"ReduceMax", 18, UpgradeAxes, {"axes"}},
    {"ReduceMean", 18, UpgradeAxes, {"axes"}},
    {"ReduceMin", 18, UpgradeAxes, {"axes"}},
    {"ReduceProd", 18, UpgradeAxes, {"axes"}},
    {"ReduceSum", 13, UpgradeAxes, {"axes"}},
    {"ReduceSumSquare", 18, UpgradeAxes, {"axes"}},
    {"Reshape", 5, UpgradeReshape, {"shape"}},
    {"Resize", 11, UpgradeResize},
    {"RoiAlign", 16, UpgradeRoiAlign},
    {"Scan", 9, UpgradeScan, {"directions"}},
    {"Selu", 6, UpgradeSelu},
    {"Slice", 10, UpgradeSlice, {"axes", "ends", "starts"}},
    {"Softmax", 13, UpgradeSoftmax},
    {"Split", 13, UpgradeSplit, {"split"}},
    {"Squeeze", 13, UpgradeAxes, {"axes"}},
    {"Sub", 7, UpgradeBroadcast, {"axis", "broadcast"}},
    {"Tile", 6, UpgradeTile},
    {"TopK", 10, UpgradeTopK, {"k"}},
    {"Unsqueeze", 13, UpgradeAxes, {"axes"}},
    {"Upsample", 7, ListUpsampleScales, {"height_scale", "width_scale"}},
    {"Upsample", 9, MoveUpsampleScales, {"scales"}},
    {"Xor", 7, UpgradeBroadcast, {"axis", "broadcast"}},
};

struct Renaming {
  std::string_view op;
  int since_opset;
  std::string_view successor;
  Status (*upgrade)(Graph& graph, Node& node);
};

constexpr int kOpsetOfSuccessors = 13;
constexpr Renaming kRenamings[] = {{"Scatter", 9, "ScatterElements"}, {"Upsample", 1, "Resize", UpgradeResize}};

const Renaming* FindRenaming(std::string_view domain, std::string_view op, int opset) {
  const Renaming* found = std::ranges::find(kRenamings, op, &Renaming::op);
  return domain.empty() && found != std::end(kRenamings) && opset >= found->since_opset ? found : nullptr;
}

std::span<const Change> ChangesTo(const Node& node) {
  if (!node.domain.empty()) return {};
  const std::span<const Change> all = std::ranges::equal_range(kChanges, std::string_view(node.op), {}, &Change::op);
  return {std::ranges::upper_bound(all, node.opset, {}, &Change::opset), all.end()};
}

// ONNX leaves names with two underscores to tools. The first opsets had a hint on reusing memory.
bool IsOnlyANote(std::string_view attribute, int opset) {
  return attribute.starts_with("__") || (attribute == "consumed_inputs" && opset < 6);
}

void MarkCastToFnuz(const Graph& graph, Node& node) {
  const Result<int64_t> number = node.attributes.Int("to", 0);
  std::optional<DType> to = number.ok() ? DTypeFromOnnx(*number) : std::nullopt;
  if (node.input(1) != kNoValue) to = graph.type(node.inputs[1]).dtype;
  if (to == DType::kFloat8E4M3Fnuz || to == DType::kFloat8E5M2Fnuz)
    node.attributes.Set(ops::Cast::kInfinityIsNan, int64_t{1});
}

}  // namespace

int WorkingOpset(std::string_view domain, int opset) {
  return domain.empty() && opset > 0 ? std::max(opset, kOldestOpset) : opset;
}

const OpDef* FindUpgradedOp(std::string_view domain, std::string_view name, int opset) {
  const Renaming* renaming = FindRenaming(domain, name, opset);
  return renaming != nullptr ? FindOp(domain, renaming->successor, kOpsetOfSuccessors)
                             : FindOp(domain, name, WorkingOpset(domain, opset));
}

Status CheckAttributeNames(const Node& node) {
  const OpDef* op = FindUpgradedOp(node.domain, node.op, node.opset);
  if (node.attributes.entries().empty() || op == nullptr || node.custom_op != nullptr) return Ok();
  std::vector<std::string> known;
  ops::AttributeReader reader(node, &known);
  if (op->read_attributes != nullptr) op->read_attributes(reader);
  for (const Change& change : ChangesTo(node))
    known.insert(known.end(), change.lost_attributes.begin(), change.lost_attributes.end());
  for (const Attributes::Entry& entry : node.attributes.entries()) {
    if (std::ranges::count(known, entry.name) > 0 || IsOnlyANote(entry.name, node.opset)) continue;
    std::erase_if(known, [](const std::string& name) { return name.empty() || name.starts_with(kUpflowDomain); });
    std::ranges::sort(known);
    known.erase(std::unique(known.begin(), known.end()), known.end());
    return InvalidModel("{} has no attribute \"{}\" in opset {}; it has {}{}", node.op, entry.name, node.opset,
                        known.empty() ? "none" : "these: ", Joined(known));
  }
  return Ok();
}

Status Upgrade(Graph& graph, Node& node) {
  if (node.custom_op != nullptr) return Ok();
  UF_RETURN_IF_ERROR(CheckAttributeNames(node));
  const int given_opset = node.opset;
  for (size_t index = node.attributes.entries().size(); index-- > 0;) {
    const std::string name = node.attributes.entries()[index].name;
    if (IsOnlyANote(name, given_opset)) node.attributes.Erase(name);
  }
  const std::span<const Change> changes = ChangesTo(node);
  node.opset = WorkingOpset(node.domain, given_opset);
  for (const Change& change : changes) {
    if (change.upgrade != nullptr) UF_RETURN_IF_ERROR(change.upgrade(graph, node));
    for (const std::string_view name : change.lost_attributes) node.attributes.Erase(name);
    node.opset = std::max(node.opset, change.opset);
  }
  if (const Renaming* renaming = FindRenaming(node.domain, node.op, given_opset)) {
    node.op = renaming->successor;
    node.opset = kOpsetOfSuccessors;
    if (renaming->upgrade != nullptr) UF_RETURN_IF_ERROR(renaming->upgrade(graph, node));
  }
  if (given_opset < 24 && (node.Is("Cast") || node.Is("CastLike"))) MarkCastToFnuz(graph, node);
  return Ok();
}

}  // namespace upflow::onnx
