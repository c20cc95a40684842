#include "scheduler/plan/placement.h"

#include <algorithm>
#include <optional>
#include <set>

#include "graph/passes/decompose.h"
#include "graph/passes/narrow.h"
#include "scheduler/device/custom_op.h"
#include "scheduler/device/runtime.h"
#include "scheduler/device/versioned.h"
#include "scheduler/plan/islands.h"

namespace upflow {
namespace {

// No built-in operator takes half as many. The limit is for one that decomposes into itself.
constexpr int kMostDecompositions = 8;

template <class Predicate>
bool AllPresent(const std::vector<ValueId>& values, const Predicate& holds) {
  return std::all_of(values.begin(), values.end(), [&](ValueId value) { return value == kNoValue || holds(value); });
}

NodeRole RoleOf(const Graph& graph, const Node& node) {
  const OpDef& op = *FindOp(node);
  if (op.Has(kStructural)) return NodeRole::kStructural;
  if (AllPresent(node.outputs, [&](ValueId value) { return graph.type(value).contents.has_value(); })) {
    return NodeRole::kArithmetic;
  }
  if (op.Has(kView) && AllPresent(node.outputs, [&](ValueId value) { return value == node.outputs[0]; })) {
    return NodeRole::kView;
  }
  for (size_t index = 0; index < node.inputs.size(); ++index) {
    const ValueId input = node.inputs[index];
    if (input != kNoValue && op.IsShapedBy(index) && graph.constant(input) == nullptr) return NodeRole::kDeferred;
  }
  const auto has_rank = [&](ValueId value) { return graph.type(value).shape.has_value(); };
  return AllPresent(node.inputs, has_rank) && AllPresent(node.outputs, has_rank) ? NodeRole::kKernel
                                                                                 : NodeRole::kDeferred;
}

// Makes constants of outputs that shape arithmetic fixes, and returns whether the node is done with.
bool Fold(Graph& graph, const Node& node) {
  const auto is_fixed = [&](ValueId value) {
    return graph.type(value).contents && StaticExtents(*graph.type(value).contents);
  };
  if (!AllPresent(node.outputs, is_fixed)) return false;
  for (const ValueId output : node.outputs) {
    if (output == kNoValue) continue;
    const Type& type = graph.type(output);
    graph.values[output].constant =
        Tensor::FromInts(type.dtype, *StaticExtents(*type.shape), *StaticExtents(*type.contents));
  }
  return true;
}

// One call of a backend's partition function.
class Offer {
 public:
  Offer(const Graph& graph, const std::vector<NodeRole>& roles, const std::vector<NodeId>& nodes, Device& device)
      : graph_(graph), roles_(roles), device_(device), is_open_(graph.nodes.size()) {
    for (const NodeId node : nodes) is_open_[node] = true;
  }

  Result<std::vector<Group>> Make(bool may_fuse) {
    may_fuse_ = may_fuse;
    EncodedGraph encoded;
    Encode(encoded);
    const ufb_graph view = encoded.View();
    const auto claim = [](void* self, const ufb_claim* claimed) {
      static_cast<Offer*>(self)->Note([&](Offer& offer) { return offer.Accept(Widened(claimed)); });
    };
    const auto decline = [](void* self, int32_t node, const char* reason) {
      static_cast<Offer*>(self)->Note([&](Offer& offer) { return offer.Decline(node, reason); });
    };
    const ufb_partition_args args{sizeof(ufb_partition_args), &view, may_fuse ? 1 : 0, this, claim, decline};
    UF_RETURN_IF_ERROR(Check(device_.api().partition(device_.handle(), &args)));
    UF_RETURN_IF_ERROR(fault_);
    return std::move(groups_);
  }

  bool is_open(NodeId node) const { return is_open_[node]; }

  std::string ReasonFor(NodeId node) const {
    if (const auto given = reasons_.find(node); given != reasons_.end()) return given->second;
    const ValueId first = graph_.nodes[node].input(0);
    return first == kNoValue ? "it has no such kernel"
                             : fmt::format("it has no such kernel for {}", graph_.type(first).dtype);
  }

 private:
  void Encode(EncodedGraph& encoded) const {
    std::vector<uint32_t> flags(graph_.values.size());
    for (const Port& input : graph_.inputs) flags[input.value] |= UFB_VALUE_IS_INPUT;
    for (const Port& output : graph_.outputs) flags[output.value] |= UFB_VALUE_IS_OUTPUT;
    for (ValueId id = 0; id < std::ssize(graph_.values); ++id) {
      const Tensor* constant = graph_.constant(id);
      encoded.AddValue(graph_.type(id), constant, flags[id] | (constant != nullptr ? UFB_VALUE_IS_CONSTANT : 0));
    }
    for (NodeId id = 0; id < std::ssize(graph_.nodes); ++id) {
      const Node& node = graph_.nodes[id];
      encoded.AddNode(
          node, node.inputs, node.outputs,
          (is_open_[id] ? UFB_NODE_IS_OFFERED : 0) | (roles_[id] == NodeRole::kView ? UFB_NODE_IS_VIEW : 0));
    }
  }

  // The callbacks are called from C, and cannot fail or throw.
  template <class Body>
  void Note(const Body& body) {
    if (fault_.ok()) fault_ = Guarded([&] { return body(*this); });
  }

  Status Decline(NodeId node, const char* reason) {
    if (reason != nullptr) reasons_[node] = reason;
    return Ok();
  }

  Status Accept(const ufb_claim& claim) {
    Group group{.device = &device_,
                .nodes = {claim.nodes, claim.nodes + claim.node_count},
                .bindings = {claim.bindings, claim.bindings + claim.binding_count},
                .recipe = claim.recipe != nullptr ? claim.recipe : "",
                .prebuilt = (claim.flags & UFB_CLAIM_IS_PREBUILT) != 0,
                .aliases = {claim.aliases, claim.aliases + claim.alias_count}};
    if (group.nodes.empty() || (!may_fuse_ && group.nodes.size() > 1)) {
      return Internal("the backend claimed {} nodes as one kernel", group.nodes.size());
    }
    for (const NodeId node : group.nodes) {
      if (node < 0 || node >= std::ssize(is_open_) || !is_open_[node]) {
        return Internal("the backend claimed node {}, which was not on offer", node);
      }
      is_open_[node] = false;
    }
    for (const ufb_binding& binding : group.bindings) UF_RETURN_IF_ERROR(LayoutFromNumber(binding.layout).status());
    std::sort(group.nodes.begin(), group.nodes.end());
    groups_.push_back(std::move(group));
    return Ok();
  }

  const Graph& graph_;
  const std::vector<NodeRole>& roles_;
  Device& device_;
  bool may_fuse_ = false;
  std::vector<bool> is_open_;
  std::vector<Group> groups_;
  std::map<NodeId, std::string> reasons_;
  Status fault_;
};

class Placer {
 public:
  Placer(const Graph& graph, const CompileOptions& options, Placement& placement)
      : graph_(graph), options_(options), placement_(placement) {}

  // Leaves in `nodes` those that still need a kernel.
  Status OfferTo(const std::shared_ptr<Device>& device, std::vector<NodeId>& nodes, bool may_fuse) {
    if (nodes.empty()) return Ok();
    std::vector<std::shared_ptr<Device>>& devices = placement_.devices;
    Offer offer(graph_, placement_.roles, nodes, *device);
    UF_ASSIGN_OR_RETURN(std::vector<Group> groups, offer.Make(may_fuse).In("device {}", device->name()));
    if (std::find(devices.begin(), devices.end(), device) == devices.end()) devices.push_back(device);
    std::move(groups.begin(), groups.end(), std::back_inserter(placement_.groups));
    std::erase_if(nodes,
                  [&](NodeId node) { return !offer.is_open(node) || placement_.roles[node] == NodeRole::kView; });
    for (const NodeId node : nodes) {
      reasons_[node] +=
          fmt::format("{}{}: {}", reasons_[node].empty() ? "" : "; ", device->name(), offer.ReasonFor(node));
    }
    return Ok();
  }

  // Offers the nodes that `chosen` has left to its fallbacks.
  Status FallBack(const std::shared_ptr<Device>& chosen, std::vector<NodeId> nodes, bool may_fuse) {
    std::vector<std::string> names = chosen->runtime().FallbacksOf(*chosen);
    for (const NodeId id : nodes) {
      const CustomOp* custom = CustomOp::Of(graph_.nodes[id]);
      if (custom == nullptr || custom->home() == chosen->kind().name) continue;
      if (std::ranges::count(names, custom->home()) == 0) names.push_back(custom->home());
    }
    for (const std::string& name : names) {
      if (nodes.empty() || !options_.may_fall_back || !options_.may_fall_back_at_load) break;
      UF_ASSIGN_OR_RETURN(const std::shared_ptr<Device> fallback, chosen->runtime().OpenDevice(name));
      const std::vector<NodeId> offered = nodes;
      UF_RETURN_IF_ERROR(OfferTo(fallback, nodes, may_fuse));
      for (const NodeId id : offered) {
        if (std::binary_search(nodes.begin(), nodes.end(), id)) continue;
        placement_.fallbacks.push_back({graph_.nodes[id].name, graph_.nodes[id].op, name, reasons_[id]});
      }
    }
    for (const NodeId id : nodes) refused_[{graph_.nodes[id].op, reasons_[id]}].push_back(id);
    return Ok();
  }

  Status Verdict() const {
    if (refused_.empty()) return Ok();
    std::string message = options_.may_fall_back ? "no device can run these operators:"
                                                 : "fallback is forbidden, and these operators would need it:";
    for (const auto& [kind, nodes] : refused_) {
      message +=
          fmt::format("\n  {}{}: {}", graph_.nodes[nodes[0]],
                      nodes.size() > 1 ? fmt::format(" and {} more like it", nodes.size() - 1) : "", kind.second);
    }
    return {ErrorCode::kUnsupported, std::move(message)};
  }

 private:
  const Graph& graph_;
  const CompileOptions& options_;
  Placement& placement_;
  std::map<NodeId, std::string> reasons_;
  std::map<std::pair<std::string, std::string>, std::vector<NodeId>> refused_;  // By operator and reason.
};

bool CanBeOffered(const Graph& graph, const Node& node, NodeRole role) {
  const auto is_ranked = [&](ValueId value) {
    return graph.type(value).kind == Kind::kTensor && graph.type(value).shape;
  };
  return role == NodeRole::kKernel ||
         (role == NodeRole::kView && AllPresent(node.inputs, is_ranked) && AllPresent(node.outputs, is_ranked));
}

struct Assignment {
  std::shared_ptr<Device> device;
  std::vector<NodeId> nodes;
};

// A node's name and operator. Unlike its id, they outlast a decomposition of others.
using NodeKey = std::pair<std::string, std::string>;

// What one attempt at a placement tells the next.
struct Hindsight {
  // The graph before its first decomposition, if there has been one and another attempt may follow.
  std::optional<Graph> original;
  bool may_retry = false;
  std::set<NodeKey> kept_whole;
  // If set, it takes the place of the chosen device for all nodes but those with these names.
  std::shared_ptr<Device> host;
  std::set<std::string> staying;

  const std::shared_ptr<Device>& DeviceFor(const Node& node, const CompileOptions& options) const {
    const std::shared_ptr<Device>& chosen = options.DeviceFor(node);
    return host != nullptr && chosen == options.device && !staying.contains(node.name) ? host : chosen;
  }
};

// Notes each node's role, and gives the nodes that need kernels to their devices.
Result<std::vector<Assignment>> Assign(const Graph& graph, const CompileOptions& options, const Hindsight& hindsight,
                                       Placement& placement) {
  std::vector<Assignment> assignments;
  for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
    const Node& node = graph.nodes[id];
    const NodeRole role = placement.roles.emplace_back(RoleOf(graph, node));
    if (role == NodeRole::kDeferred && !options.may_defer) return Unsupported("the rank of its result is unknown");
    if (role == NodeRole::kStructural && node.custom_op != nullptr && !options.DeviceFor(node)->is_host()) {
      constexpr std::string_view kReason = "its kernel is the host's; give it a function to run on the device";
      if (!options.may_fall_back) return Unsupported("fallback is forbidden, and {} needs it: {}", node, kReason);
      placement.fallbacks.push_back({node.name, node.op, "host", std::string(kReason)});
    }
    if (!CanBeOffered(graph, node, role)) continue;
    const std::shared_ptr<Device>& device = hindsight.DeviceFor(node, options);
    auto assignment = std::ranges::find(assignments, device, &Assignment::device);
    if (assignment == assignments.end()) assignment = assignments.insert(assignment, {device, {}});
    assignment->nodes.push_back(id);
  }
  return assignments;
}

// Decomposes what the devices have left, by one level, and says whether that changed the graph.
Result<bool> DecomposeLeftovers(Graph& graph, const std::vector<Assignment>& leftovers, const CompileOptions& options,
                                Hindsight& hindsight, std::vector<const OpDef*>& declined) {
  std::vector<NodeId> nodes;
  for (const Assignment& left : leftovers) nodes.insert(nodes.end(), left.nodes.begin(), left.nodes.end());
  std::erase_if(nodes, [&](NodeId id) {
    const Node& node = graph.nodes[id];
    return FindOp(node)->decompose == nullptr || hindsight.kept_whole.contains({node.name, node.op});
  });
  if (nodes.empty()) return false;
  if (hindsight.may_retry && !hindsight.original) hindsight.original = graph;
  std::ranges::sort(nodes);
  UF_ASSIGN_OR_RETURN(const std::vector<const OpDef*> decomposed, Decompose(graph, nodes));
  if (decomposed.empty()) return false;
  declined.insert(declined.end(), decomposed.begin(), decomposed.end());
  if (options.evaluate) {
    UF_RETURN_IF_ERROR(SimplifyPieces(graph, options.evaluate, declined));
  }
  return true;
}

// A graph that is not optimised, such as a lone operator, has no weights to convert and no neighbours to share Casts.
Status NarrowWhereAllowed(Graph& graph, const CompileOptions& options, const Hindsight& hindsight) {
  const auto may_narrow = [&](const Node& node) {
    return (hindsight.DeviceFor(node, options)->info().flags & UFB_DEVICE_COMPUTES_IN_FLOAT16) != 0;
  };
  return options.evaluate && std::ranges::any_of(graph.nodes, may_narrow) ? NarrowToFloat16(graph, may_narrow) : Ok();
}

Result<Placement> PlaceInPieces(Graph& graph, const CompileOptions& options, Hindsight& hindsight) {
  if (hindsight.original) graph = *hindsight.original;
  std::vector<const OpDef*> declined;
  // After a decomposition all nodes are offered anew, as the pieces may fuse with their neighbours.
  for (int level = 0;; ++level) {
    std::erase_if(graph.nodes, [&](const Node& node) { return Fold(graph, node); });
    UF_RETURN_IF_ERROR(NarrowWhereAllowed(graph, options, hindsight));
    Placement placement{.devices = {options.device}};
    UF_ASSIGN_OR_RETURN(std::vector<Assignment> assignments, Assign(graph, options, hindsight, placement));
    Placer placer(graph, options, placement);
    for (auto& [device, nodes] : assignments) UF_RETURN_IF_ERROR(placer.OfferTo(device, nodes, options.may_fuse));
    if (level < kMostDecompositions) {
      UF_ASSIGN_OR_RETURN(const bool changed, DecomposeLeftovers(graph, assignments, options, hindsight, declined));
      if (changed) continue;
    }
    for (auto& [device, nodes] : assignments) {
      UF_RETURN_IF_ERROR(placer.FallBack(device, std::move(nodes), options.may_fuse));
    }
    UF_RETURN_IF_ERROR(placer.Verdict());
    return placement;
  }
}

// The nodes of `original` that lost a piece to a fallback which has a kernel for all of the node. The oracle's kernels
// do not count, as they are slow.
Result<std::set<NodeKey>> BetterWhole(const Graph& original, const Placement& placement, Runtime& runtime) {
  std::set<NodeKey> unchanged;
  std::vector<NodeRole> roles;
  for (const Node& node : original.nodes) {
    unchanged.emplace(node.name, node.op);
    roles.push_back(RoleOf(original, node));
  }
  std::map<std::string, std::set<std::string>> losers;  // By fallback. A piece has the name of its node.
  for (const Fallback& fallback : placement.fallbacks) {
    if (fallback.device != "host" && !unchanged.contains({fallback.node, fallback.op}))
      losers[fallback.device].insert(fallback.node);
  }
  std::set<NodeKey> better;
  for (const auto& [device_name, names] : losers) {
    UF_ASSIGN_OR_RETURN(const std::shared_ptr<Device> device, runtime.OpenDevice(device_name));
    if ((device->kind().flags & UFB_KIND_ORACLE) != 0) continue;
    std::vector<NodeId> nodes;
    for (NodeId id = 0; id < std::ssize(original.nodes); ++id) {
      const Node& node = original.nodes[id];
      const bool may_be_split = roles[id] == NodeRole::kKernel && FindOp(node)->decompose != nullptr;
      if (may_be_split && node.custom_op == nullptr && names.contains(node.name)) nodes.push_back(id);
    }
    if (nodes.empty()) continue;
    UF_ASSIGN_OR_RETURN(const std::vector<Group> groups,
                        Offer(original, roles, nodes, *device).Make(/*may_fuse=*/false));
    for (const Group& group : groups)
      better.emplace(original.nodes[group.nodes[0]].name, original.nodes[group.nodes[0]].op);
  }
  return better;
}

// Gives `host` the nodes whose copies cost more than they save, together with those that fell back, so that they fuse.
Result<Placement> WithoutCostlyIslands(Graph& graph, Placement split, const std::shared_ptr<Device>& host,
                                       const CompileOptions& options, Hindsight& hindsight) {
  std::vector<NodeId> moved = NodesNotWorthCopies(graph, split, options);
  if (moved.empty()) return split;
  std::ranges::sort(moved);
  for (const Group& group : split.groups) {
    if (group.device != options.device.get() || std::ranges::binary_search(moved, group.nodes[0])) continue;
    for (const NodeId id : group.nodes) hindsight.staying.insert(graph.nodes[id].name);
  }
  // The next attempt offers the chosen device only the nodes that stay, so it will not hear of the others.
  std::vector<Fallback> fallbacks = std::move(split.fallbacks);
  for (const NodeId id : moved) {
    fallbacks.push_back({graph.nodes[id].name, graph.nodes[id].op, host->name(), std::string(kNotWorthCopies)});
  }
  std::erase_if(fallbacks, [&](const Fallback& fallback) {
    return fallback.device != host->name() || hindsight.staying.contains(fallback.node);
  });
  hindsight.host = host;
  UF_ASSIGN_OR_RETURN(Placement placement, PlaceInPieces(graph, options, hindsight));
  placement.fallbacks.insert(placement.fallbacks.begin(), fallbacks.begin(), fallbacks.end());
  return placement;
}

}  // namespace

Result<Placement> Place(Graph& graph, const CompileOptions& options) {
  Runtime& runtime = options.device->runtime();
  const std::vector<std::string> fallbacks = runtime.FallbacksOf(*options.device);
  const bool has_fast_fallback = fallbacks.size() > 1;  // The oracle is the last fallback of every device.
  Hindsight hindsight{.may_retry = options.may_fall_back && (has_fast_fallback || !options.rules.empty())};
  UF_ASSIGN_OR_RETURN(Placement placement, PlaceInPieces(graph, options, hindsight));
  if (placement.fallbacks.empty()) return placement;
  if (hindsight.original) {
    UF_ASSIGN_OR_RETURN(hindsight.kept_whole, BetterWhole(*hindsight.original, placement, runtime));
  }
  if (!hindsight.kept_whole.empty()) {
    UF_ASSIGN_OR_RETURN(placement, PlaceInPieces(graph, options, hindsight));
  }
  if (!has_fast_fallback) return placement;
  UF_ASSIGN_OR_RETURN(const std::shared_ptr<Device> host, runtime.OpenDevice(fallbacks.front()));
  if (!host->is_host()) return placement;
  return WithoutCostlyIslands(graph, std::move(placement), host, options, hindsight);
}

Status Unfuse(const Graph& graph, const CompileOptions& options, const std::vector<size_t>& groups,
              Placement& placement) {
  Placer placer(graph, options, placement);
  for (const size_t index : groups) {
    std::vector<NodeId> nodes = std::exchange(placement.groups[index].nodes, {});
    const std::shared_ptr<Device> device = placement.groups[index].device->shared_from_this();
    UF_RETURN_IF_ERROR(placer.OfferTo(device, nodes, /*may_fuse=*/false));
    UF_RETURN_IF_ERROR(placer.FallBack(device, std::move(nodes), /*may_fuse=*/false));
  }
  std::erase_if(placement.groups, [](const Group& group) { return group.nodes.empty(); });
  return placer.Verdict();
}

}  // namespace upflow
