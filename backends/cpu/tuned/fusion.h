#pragma once

#include <functional>
#include <vector>

#include "backends/cpu/compiler/tuned/epilogue.h"
#include "backends/cpu/planner.h"
#include "backends/kit/backend.h"

namespace upflow::cpu {

// The graph in which a pattern is matched: the model when a kernel is claimed, and its spec when it is made. One
// matcher serves both, so the two cannot disagree.
class Scope {
 public:
  explicit Scope(const Planner& planner) : graph_(planner.graph()), use_def_(planner.use_def()), planner_(&planner) {}
  Scope(const kit::KernelSpec& spec, const UseDef& use_def) : graph_(spec.graph), use_def_(use_def), spec_(&spec) {}

  const Graph& graph() const { return graph_; }
  const UseDef& use_def() const { return use_def_; }
  bool can_fuse(NodeId node) const { return planner_ != nullptr ? planner_->can_fuse(node) : node != kNoNode; }
  bool is_constant(ValueId value) const {
    return spec_ != nullptr ? spec_->constant[value] : graph_.constant(value) != nullptr;
  }
  // The node that alone sees `value`, if it can be fused; else kNoNode.
  NodeId Next(ValueId value) const {
    const NodeId consumer = use_def_.SoleConsumer(value);
    return can_fuse(consumer) ? consumer : kNoNode;
  }

 private:
  const Graph& graph_;
  const UseDef& use_def_;
  const Planner* planner_ = nullptr;
  const kit::KernelSpec* spec_ = nullptr;
};

// Whether `operand` has one element for each channel of `result`.
bool IsPerChannel(const Type& operand, const Type& result, size_t channel_axis);

// A product or a convolution, and the nodes after it that fit its epilogue.
struct Fusion {
  std::vector<NodeId> nodes;
  ValueId result = kNoValue;
  ValueId bias = kNoValue;
  ValueId addend = kNoValue;
  std::vector<ValueId> baked;
  Activation activation = Activation::kClamp;
  EpilogueArguments coefficients;

  explicit Fusion(const Graph& graph, NodeId head) : nodes{head}, result(graph.nodes[head].output(0)) {}

  // Makes `operand` the bias or the addend, if it has the shape of one that is still free.
  bool TakeSummand(const Graph& graph, ValueId operand, size_t channel_axis);
  // Makes `node` the activation, if it is one.
  bool TakeActivation(const Graph& graph, const Node& node);
  // Takes in additions and then an activation, as far as they go.
  void Extend(const Scope& scope, size_t channel_axis);

  // Adds the nodes and the baked constants. The claim is left to bind the result and the addend.
  void AddTo(kit::Claim& claim) const;
  EpilogueArguments Arguments(kit::Tensors tensors, int64_t channels) const;
};

inline float* FloatsOf(const ufb_tensor& tensor) { return static_cast<float*>(tensor.data); }

// The reason for which a tuned family leaves a node of another type.
Status RequireFloat32(const Graph& graph, const Node& node);

}  // namespace upflow::cpu
