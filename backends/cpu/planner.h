#pragma once

#include <vector>

#include "backends/cpu/compiler/target.h"
#include "backends/kit/backend.h"

namespace upflow::cpu {

struct Family;

// Divides a graph among the kernel families. First each value gets the layout that its producer likes, in graph order,
// so channels-last starts at a convolution and flows on until an operator cannot follow. Then the families claim nodes.
class Planner {
 public:
  static void ClaimNodes(kit::Partition& partition, const Target& target);

  const Target& target() const { return target_; }
  const Graph& graph() const { return partition_.graph(); }
  const UseDef& use_def() const { return partition_.use_def(); }
  const Node& node(NodeId id) const { return graph().nodes[id]; }
  const Type& type(ValueId id) const { return graph().type(id); }

  // Only such a node is sure to have operands of known ranks.
  bool is_offered(NodeId id) const { return partition_.is_available(id); }
  // Whether a claim may take this node besides the one that it starts from. False for kNoNode.
  bool can_fuse(NodeId id) const { return partition_.may_fuse() && partition_.is_available(id); }
  // The node that alone sees `value`, if it can be fused; else kNoNode.
  NodeId FusableConsumer(ValueId value) const;

  // How the value's producer writes it. Binding another layout is allowed, and costs a conversion.
  Layout layout(ValueId value) const { return layouts_[value]; }

 private:
  Planner(kit::Partition& partition, const Target& target);
  void ChooseLayout(const Family& family, const Node& node);
  void Take(std::string_view family, kit::Claim claim);

  kit::Partition& partition_;
  Target target_;
  std::vector<Layout> layouts_;
};

// Whether channels-last and row-major are the same bytes, as for [N, C, 1, 1]. A spec calls such a value row-major
// whatever was bound, which spares a conversion.
bool LayoutsCoincide(const Type& type);

}  // namespace upflow::cpu
