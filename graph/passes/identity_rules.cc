// Nodes that give back an input. The rewriter only accepts it if the type and shape are the same, and several of these
// rules are no more than that test.

#include <algorithm>

#include "graph/ops/image/resize.h"
#include "graph/passes/match.h"
#include "graph/passes/rules.h"

namespace upflow::passes {
namespace {

ValueId FirstInput(Rewriter& /*graph*/, const Node& node) { return node.inputs[0]; }

ValueId OnlyInput(Rewriter& /*graph*/, const Node& node) { return node.inputs.size() == 1 ? node.inputs[0] : kNoValue; }

template <int kNeutral>
ValueId DropNeutralRight(Rewriter& graph, const Node& node) {
  return IsFilledWith(graph, node.inputs[1], kNeutral) ? node.inputs[0] : kNoValue;
}

template <int kNeutral>
ValueId DropNeutral(Rewriter& graph, const Node& node) {
  return IsFilledWith(graph, node.inputs[0], kNeutral) ? node.inputs[1] : DropNeutralRight<kNeutral>(graph, node);
}

// Adding zero to a float would turn -0 into +0.
ValueId DropIntegerZero(Rewriter& graph, const Node& node) {
  return IsInteger(graph.dtype(node.outputs[0])) ? DropNeutral<0>(graph, node) : kNoValue;
}

ValueId DropDecidedWhere(Rewriter& graph, const Node& node) {
  if (IsFilledWith(graph, node.inputs[0], 1)) return node.inputs[1];
  return IsFilledWith(graph, node.inputs[0], 0) ? node.inputs[2] : kNoValue;
}

// A Cast to float8 saturates, even from its own type.
ValueId DropCast(Rewriter& graph, const Node& node) {
  const DType dtype = graph.dtype(node.inputs[0]);
  return IsFloat(dtype) && SizeOf(dtype) == 1 ? kNoValue : node.inputs[0];
}

// Frees the second input, of which only the type matters.
ValueId CastLikeToCast(Rewriter& graph, const Node& node) {
  Node cast{.op = "Cast", .opset = node.opset, .attributes = node.attributes, .inputs = {node.inputs[0]}};
  cast.attributes.Set("to", static_cast<int64_t>(graph.dtype(node.outputs[0])));
  return graph.Emit(std::move(cast));
}

ValueId DropWholeSlice(Rewriter& graph, const Node& node) {
  const bool forwards = node.input(4) == kNoValue || IsFilledWith(graph, node.input(4), 1);
  return forwards ? node.inputs[0] : kNoValue;
}

ValueId DropEmptyPad(Rewriter& graph, const Node& node) {
  return IsFilledWith(graph, node.input(1), 0) ? node.inputs[0] : kNoValue;
}

// A scale near 1 can keep the shape and still move the samples. Absent scales may be an empty tensor.
ValueId DropResize(Rewriter& graph, const Node& node) {
  const auto resize = ops::As<ops::Resize>(node);
  const ValueId scales = node.input(ops::Resize::kScales);
  const bool copies = resize.coordinates != ops::Resize::Coordinates::kCropAndResize &&
                      resize.aspect_ratio == ops::Resize::AspectRatio::kStretch &&
                      (scales == kNoValue || IsFilledWith(graph, scales, 1));
  return copies ? node.inputs[0] : kNoValue;
}

ValueId DropInferenceDropout(Rewriter& graph, const Node& node) {
  const ValueId training_mode = node.input(2);
  return training_mode == kNoValue || IsFilledWith(graph, training_mode, 0) ? node.inputs[0] : kNoValue;
}

ValueId DropEmptyParts(Rewriter& graph, const Node& node) {
  Node concat = node;
  std::erase_if(concat.inputs, [&](ValueId input) {
    const std::optional<Shape> shape = graph.shape(input);
    return shape && std::ranges::count(*shape, Dim(0)) > 0;
  });
  return concat.inputs.empty() || concat.inputs == node.inputs ? kNoValue : graph.Emit(std::move(concat));
}

constexpr Rule kRules[] = {
    {"Add", DropIntegerZero},     {"And", DropNeutral<1>},
    {"Cast", DropCast},           {"CastLike", CastLikeToCast},
    {"Concat", OnlyInput},        {"Concat", DropEmptyParts},
    {"Div", DropNeutralRight<1>}, {"Dropout", DropInferenceDropout},
    {"Expand", FirstInput},       {"Max", OnlyInput},
    {"Mean", OnlyInput},          {"Min", OnlyInput},
    {"Mul", DropNeutral<1>},      {"Or", DropNeutral<0>},
    {"Pad", DropEmptyPad},        {"Slice", DropWholeSlice},
    {"Resize", DropResize},       {"Split", FirstInput},
    {"Sum", OnlyInput},           {"Tile", FirstInput},
    {"Where", DropDecidedWhere},
};

}  // namespace

std::span<const Rule> IdentityRules() { return kRules; }

}  // namespace upflow::passes
