#include "backends/cpu/planner.h"

#include <algorithm>
#include <string>
#include <unordered_map>
#include <utility>

#include "backends/cpu/family.h"

namespace upflow::cpu {

bool LayoutsCoincide(const Type& type) {
  const auto is_one = [](const Dim& extent) { return extent == 1; };
  return type.rank() < 3 || is_one(type[1]) || std::all_of(type.shape->begin() + 2, type.shape->end(), is_one);
}

Planner::Planner(kit::Partition& partition, const Target& target)
    : partition_(partition), target_(target), layouts_(partition.graph().values.size(), Layout::kRowMajor) {}

void Planner::ClaimNodes(kit::Partition& partition, const Target& target) {
  Planner planner(partition, target);
  std::unordered_map<const Family*, std::vector<NodeId>> candidates;
  for (NodeId id = 0; id < std::ssize(partition.graph().nodes); ++id) {
    if (!partition.is_available(id)) continue;
    bool is_first = true;
    for (const Family* family : AllFamilies()) {
      if (!family->StartsFrom(planner.node(id))) continue;
      candidates[family].push_back(id);
      if (std::exchange(is_first, false)) planner.ChooseLayout(*family, planner.node(id));
    }
  }

  std::unordered_map<NodeId, std::string> reasons;
  for (const Family* family : AllFamilies()) {
    std::vector<NodeId>& nodes = candidates[family];
    if (family->claims_last_node_first) std::reverse(nodes.begin(), nodes.end());
    for (const NodeId id : nodes) {
      if (!partition.is_available(id)) continue;
      Result<kit::Claim> claim = family->claim(planner, id);
      if (claim.ok()) {
        planner.Take(family->name, *std::move(claim));
      } else {
        reasons.try_emplace(id, claim.status().message());
      }
    }
  }
  for (const auto& [id, reason] : reasons) {
    if (partition.is_available(id) && !partition.is_view(id)) partition.Decline(id, reason);
  }
}

void Planner::ChooseLayout(const Family& family, const Node& node) {
  if (family.layout == nullptr || node.output(0) == kNoValue) return;
  const Layout layout = family.layout(*this, node);
  for (const ValueId output : node.outputs) {
    if (output != kNoValue && type(output).rank() >= 3) layouts_[output] = layout;
  }
}

NodeId Planner::FusableConsumer(ValueId value) const {
  const NodeId consumer = use_def().SoleConsumer(value);
  return can_fuse(consumer) ? consumer : kNoNode;
}

void Planner::Take(std::string_view family, kit::Claim claim) {
  std::sort(claim.nodes.begin(), claim.nodes.end());
  claim.recipe = claim.recipe.empty() ? std::string(family) : fmt::format("{} {}", family, claim.recipe);
  const std::vector<ValueId>& results = node(claim.nodes.back()).outputs;
  for (const ValueId result : results) {
    if (result != kNoValue) layouts_[result] = Layout::kRowMajor;
  }
  for (ufb_binding& binding : claim.bindings) {
    if (std::find(results.begin(), results.end(), binding.value) != results.end()) {
      layouts_[binding.value] = static_cast<Layout>(binding.layout);
    }
    if (LayoutsCoincide(type(binding.value))) binding.layout = UFB_LAYOUT_ROW_MAJOR;
  }
  partition_.Take(claim);
}

}  // namespace upflow::cpu
