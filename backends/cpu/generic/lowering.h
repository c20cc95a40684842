#pragma once

// A generic family is one function, a Lowering, which turns nodes into routines and a ScheduleBuilder that runs them.
// It is called when claiming too, without code, so what it refuses and how it takes its inputs are stated only there.

#include <optional>
#include <vector>

#include "backends/cpu/generic/schedule.h"
#include "backends/cpu/generic/term.h"

namespace upflow::cpu {

class LoweringContext;
using Lowering = Result<ScheduleBuilder> (*)(LoweringContext& context);

// The nodes of one kernel. Inputs and outputs are numbered as those of the last. Unless the lowering says otherwise,
// each is taken in the layout that it happens to have.
class LoweringContext {
 public:
  static Result<kit::Claim> Claim(const Planner& planner, std::vector<NodeId> nodes, Lowering lower);
  static KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen, Lowering lower);

  const Graph& graph() const { return graph_; }
  const std::vector<NodeId>& nodes() const { return claim_.nodes; }
  const Node& node() const { return graph_.nodes[nodes().back()]; }
  bool has_input(size_t index) const { return node().input(index) != kNoValue; }
  bool has_output(size_t index) const { return node().output(index) != kNoValue; }
  const Type& input(size_t index) const { return graph_.type(node().inputs[index]); }
  const Type& output(size_t index) const { return graph_.type(node().outputs[index]); }

  Layout layout(ValueId value) const;
  // The axis along which a value is dense; none if all its extents are 1.
  std::optional<size_t> InnermostAxis(ValueId value) const;
  // Whether that is one of `axes`.
  bool IsDenseAlong(ValueId value, ExtentsView axes) const;

  void Require(ValueId value, Layout layout);
  void UseOnHost(size_t input);
  // The elements of a constant, which become part of the kernel's identity. Null for any other value.
  const Tensor* Bake(ValueId value);

  Routine Compile(const FormulaBuilder& builder);
  template <class Parameters>
  EntryPoint Code(const Parameters& parameters) {
    return codegen_ != nullptr ? codegen_->Code(parameters) : nullptr;
  }

 private:
  LoweringContext(const Graph& graph, std::vector<NodeId> nodes) : graph_(graph), claim_{.nodes = std::move(nodes)} {}
  ufb_binding& BindingOf(ValueId value);

  const Graph& graph_;
  kit::Claim claim_;
  const Planner* planner_ = nullptr;  // When claiming; the other two when making.
  const kit::KernelSpec* spec_ = nullptr;
  Codegen* codegen_ = nullptr;
};

// Channels-last if an input of the result's rank is.
Layout FollowInputs(const Planner& planner, const Node& node);

template <Lowering kLower>
KernelResult MakeLowered(const kit::KernelSpec& spec, Codegen& codegen) {
  return LoweringContext::Make(spec, codegen, kLower);
}

// A family whose kernels are single nodes.
template <Lowering kLower>
constexpr Family LoweredFamily(std::string_view name, std::string_view ops, decltype(Family::layout) layout = nullptr) {
  return {.name = name,
          .ops = ops,
          .layout = layout,
          .claim = [](const Planner& planner, NodeId node) { return LoweringContext::Claim(planner, {node}, kLower); },
          .make = MakeLowered<kLower>};
}

}  // namespace upflow::cpu
