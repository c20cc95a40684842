// Transpose, and the views around it. Where a change of layout makes up for one, no byte moves and there is no kernel.
// A chain of the others is one copy, from whatever layout its input has to the one that its readers want.

#include <algorithm>

#include "backends/cpu/generic/families.h"
#include "backends/cpu/generic/movers.h"
#include "graph/ops/movement/rearrange.h"

namespace upflow::cpu {
namespace {

using enum Layout;

Extents PermutationOf(const Graph& graph, const Node& node) {
  return ops::As<ops::Transpose>(node).Permutation(graph.type(node.inputs[0]).rank());
}

Layout LayoutInMemory(const Planner& planner, ValueId value) {
  return LayoutsCoincide(planner.type(value)) ? kRowMajor : planner.layout(value);
}

// Whether the node's result has the bytes of its input, if they lie in these layouts.
bool MovesNothing(const Graph& graph, const Node& node, Layout from, Layout to) {
  const Type& input = graph.type(node.inputs[0]);
  const Type& result = graph.type(node.outputs[0]);
  if (!node.Is("Transpose")) {
    const auto keeps_channels = [&] { return result.rank() >= 3 && input[0] == result[0] && input[1] == result[1]; };
    return from == to && (from == kRowMajor || (input.rank() >= 3 && keeps_channels()));
  }
  const Extents perm = PermutationOf(graph, node);
  Extents before = MemoryOrder(input.rank(), from);
  Extents after = MemoryOrder(result.rank(), to);
  for (int64_t& axis : after) axis = perm[axis];
  for (Extents* order : {&before, &after}) std::erase_if(*order, [&](int64_t axis) { return input[axis] == 1; });
  return before == after;
}

// Whether a convolution, or an operand that is channels-last already, waits for `value` a few nodes further on.
// `visits` bounds the search.
bool IsWantedChannelsLast(const Planner& planner, ValueId value, int& visits) {
  if (planner.type(value).rank() < 3) return false;
  for (const NodeId id : planner.use_def().consumers(value)) {
    const Node& reader = planner.node(id);
    if (--visits < 0) return false;
    if (!planner.is_offered(id) || reader.output(0) == kNoValue) continue;
    if (reader.Is("Conv") || reader.Is("ConvTranspose") || reader.Is("QuantizedConv", kUpflowDomain)) {
      if (reader.inputs[0] == value) return true;
      continue;
    }
    const bool follows_inputs = kElementwise.StartsFrom(reader) || kPool.StartsFrom(reader) ||
                                kResize.StartsFrom(reader) || kStandardize.StartsFrom(reader) || reader.Is("Concat") ||
                                reader.Is("Pad") || reader.Is("Slice") || reader.Is("Split");
    const bool renames = kTranspose.StartsFrom(reader) && !reader.Is("Transpose") && reader.inputs[0] == value &&
                         MovesNothing(planner.graph(), reader, kNhwc, kNhwc);
    if (follows_inputs && FollowInputs(planner, reader) == kNhwc) return true;
    for (const ValueId result : reader.outputs) {
      if ((follows_inputs || renames) && result != kNoValue && IsWantedChannelsLast(planner, result, visits))
        return true;
    }
  }
  return false;
}

// A copy writes either layout at the same cost.
Layout LayoutOf(const Planner& planner, const Node& node) {
  const ValueId input = node.inputs[0];
  if (!node.Is("Transpose")) {
    if (MovesNothing(planner.graph(), node, LayoutInMemory(planner, input), kNhwc)) return kNhwc;
    const NodeId producer = planner.use_def().producer(input);
    const bool ends_copy =
        producer != kNoNode && planner.node(producer).Is("Transpose") && planner.FusableConsumer(input) != kNoNode;
    if (!ends_copy) return kRowMajor;
  }
  int visits = 16;
  return IsWantedChannelsLast(planner, node.outputs[0], visits) ? kNhwc : kRowMajor;
}

// The same elements in the same order, with as few axes as their strides allow.
View Coalesced(const View& view) {
  View merged{.buffer = view.buffer, .origin = view.origin};
  for (size_t axis = 0; axis < view.rank(); ++axis) {
    if (view.dims[axis] == 1) continue;
    if (merged.rank() > 0 && merged.strides.back() == view.dims[axis] * view.strides[axis]) {
      merged.dims.back() *= view.dims[axis];
      merged.strides.back() = view.strides[axis];
    } else {
      merged.dims.push_back(view.dims[axis]);
      merged.strides.push_back(view.strides[axis]);
    }
  }
  return merged;
}

// Splits axes until a run of them makes up each of `dims`, and gives where each run starts and where the last ends.
// Nothing if an extent does not divide another.
std::optional<Extents> SplitInto(View& view, ExtentsView dims) {
  Extents starts = {0};
  for (int64_t left : dims) {
    int64_t axis = starts.back();
    for (; left > 1; left /= view.dims[axis++]) {
      const int64_t extent = view.dims[axis];
      if (left % extent == 0) continue;
      if (extent % left != 0) return std::nullopt;
      view = view.Blocked(axis, left, extent / left);
    }
    starts.push_back(axis);
  }
  return starts;
}

class Chain {
 public:
  explicit Chain(LoweringContext& context)
      : input_(context.graph().nodes[context.nodes().front()].inputs[0]),
        copier_(context, context.output(0).dtype, context.nodes().size() > 1 || MovesInnermostAxis(context)) {
    const Graph& graph = context.graph();
    for (const NodeId id : context.nodes()) {
      const Node& node = graph.nodes[id];
      if (node.Is("Transpose")) steps_.push_back({node.inputs[0], PermutationOf(graph, node)});
    }
    if (context.layout(input_) == kNhwc && context.layout(context.node().outputs[0]) == kNhwc &&
        graph.type(input_).shape == context.output(0).shape) {
      fetch_ = FetchRoutine(context, context.output(0).dtype, /*per_column=*/true);
    }
  }

  Status operator()(Schedule& s) const {
    if (CountOf(s.Output(0).dims) == 0) return Ok();
    View from = s.Of(input_);
    for (const auto& [operand, perm] : steps_) {
      const Extents starts = Split(s, from, s.Of(operand).dims);
      Extents order;
      for (const int64_t axis : perm)
        std::ranges::copy(AxisRange(starts[axis], starts[axis + 1]), back_inserter(order));
      from = from.Permuted(order);
    }
    View to = Coalesced(s.Output(0));
    Split(s, from, to.dims);
    SplitInto(to, from.dims);
    if (!ShuffleChannels(s, from, to)) copier_.Add(s, from, to);
    return Ok();
  }

 private:
  struct Step {
    ValueId operand;
    Extents perm;
  };

  static bool MovesInnermostAxis(const LoweringContext& context) {
    const Node& node = context.node();
    if (!node.Is("Transpose")) return true;
    const Extents perm = PermutationOf(context.graph(), node);
    const std::optional<size_t> axis = context.InnermostAxis(node.outputs[0]);
    return axis && !context.IsDenseAlong(node.inputs[0], {&perm[*axis], 1});
  }

  // As SplitInto(), by way of a row-major copy if there is no other.
  Extents Split(Schedule& s, View& view, ExtentsView dims) const {
    view = Coalesced(view);
    if (std::optional<Extents> starts = SplitInto(view, dims)) return *std::move(starts);
    const View copy = s.Scratch(copier_.dtype(), view.dims);
    copier_.Add(s, view, copy);
    view = Coalesced(copy);
    return *SplitInto(view, dims);
  }

  // A few groups of channels that are dealt out in turn make blocks too thin to transpose, so each pixel is gathered.
  bool ShuffleChannels(Schedule& s, const View& from, const View& to) const {
    const size_t group = InnermostAxis(to);
    if (!fetch_ || group == 0 || group == to.rank() || to.dims[group] >= Transposition::kBlock ||
        to.strides[group - 1] != to.dims[group]) {
      return false;
    }
    const int64_t groups = to.dims[group];
    Extents offsets(groups * to.dims[group - 1]);
    for (int64_t i = 0; i < std::ssize(offsets); ++i) {
      offsets[i] = i / groups * from.strides[group - 1] + i % groups * from.strides[group];
    }
    const auto pixels = [&](const View& view, int64_t channel_stride) {
      View rest = view.Removed(group - 1, 2);
      rest.dims.push_back(std::ssize(offsets));
      rest.strides.push_back(channel_stride);
      return rest;
    };
    s.Add(*fetch_,
          {s.Table(Tensor::FromInts(DType::kInt64, {std::ssize(offsets)}, offsets)), pixels(from, 0), pixels(to, 1)});
    return true;
  }

  ValueId input_;
  Copier copier_;
  std::vector<Step> steps_;
  std::optional<Routine> fetch_;
};

Result<ScheduleBuilder> Lower(LoweringContext& context) { return ScheduleBuilder(Chain(context)); }

// The nodes that lead to `last` alone. Views of row-major data at the start are free without a kernel.
std::vector<NodeId> ChainTo(const Planner& planner, NodeId last) {
  constexpr size_t kLongest = 8;
  std::vector<NodeId> nodes = {last};
  size_t useful = 1;
  while (nodes.size() < kLongest) {
    const ValueId input = planner.node(nodes.back()).inputs[0];
    const NodeId id = planner.use_def().producer(input);
    if (!planner.can_fuse(id) || !kTranspose.StartsFrom(planner.node(id)) ||
        planner.use_def().SoleConsumer(input) == kNoNode || planner.node(nodes.back()).input(1) == input) {
      break;
    }
    nodes.push_back(id);
    const Node& node = planner.node(id);
    if (node.Is("Transpose") || LayoutInMemory(planner, node.inputs[0]) == kNhwc) useful = nodes.size();
  }
  return {nodes.rend() - useful, nodes.rend()};
}

Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  const Node& node = planner.node(id);
  const Layout from = LayoutInMemory(planner, node.inputs[0]);
  const Layout to = LayoutInMemory(planner, node.outputs[0]);
  if (!node.Is("Transpose") && to == kRowMajor) return Unsupported("it is a view");
  const bool is_free = (from == kNhwc || to == kNhwc) && MovesNothing(planner.graph(), node, from, to);
  if (!is_free) return LoweringContext::Claim(planner, ChainTo(planner, id), Lower);
  UF_ASSIGN_OR_RETURN(kit::Claim claim, LoweringContext::Claim(planner, {id}, Lower));
  claim.aliases.push_back({.output = node.outputs[0], .input = node.inputs[0]});
  return claim;
}

}  // namespace

const Family kTranspose = {.name = "transpose",
                           .ops = "Reshape Squeeze Transpose Unsqueeze",
                           .layout = LayoutOf,
                           .claim = Claim,
                           .make = MakeLowered<Lower>,
                           .claims_last_node_first = true};

}  // namespace upflow::cpu
