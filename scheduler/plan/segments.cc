#include "scheduler/plan/segments.h"

#include <algorithm>

namespace upflow {
namespace {

bool IsUpdated(const Step& step, SlotId slot) {
  return std::ranges::any_of(step.operands,
                             [&](const KernelOperand& operand) { return operand.is_updated && operand.host == slot; });
}

// Whether the types of its inputs decide all that the step does but for its launch and its updates.
bool IsPredictable(const Plan& plan, const Step& step) {
  const auto is_foreseen = [&](SlotId slot) {
    const SlotId root = plan.slots[slot].root;
    return plan.slots[root].constant != nullptr || plan.IsShapeArithmetic(root) || IsUpdated(step, slot);
  };
  const auto is_string = [&](SlotId slot) { return plan.graph.type(plan.slots[slot].value).dtype == DType::kString; };
  return !step.shapes_from_launch && std::ranges::all_of(step.read_on_host, is_foreseen) &&
         std::ranges::none_of(step.outputs, is_string);
}

std::vector<ValueId> ValuesOf(const Plan& plan, std::span<const StepId> steps) {
  std::vector<ValueId> values;
  for (const StepId id : steps) {
    const Step& step = plan.steps[id];
    for (const NodeId node : step.nodes) {
      for (const ValueId input : plan.graph.nodes[node].inputs) {
        const auto operand = std::ranges::find(step.operands, input, &KernelOperand::value);
        if (operand == step.operands.end() || !operand->is_updated) values.push_back(input);
      }
    }
    // A conversion has no node, and the view that it reads may change while its root does not.
    for (const SlotId slot : step.inputs) {
      if (IsUpdated(step, slot)) continue;
      values.insert(values.end(), {plan.slots[slot].value, plan.slots[plan.slots[slot].root].value});
    }
  }
  std::erase_if(values, [&](ValueId value) { return value == kNoValue || plan.has_fixed_type[value]; });
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
  return values;
}

// An update comes before the launches of its segment, so what it reads must come about in an earlier one.
std::vector<bool> CutsForUpdates(const Plan& plan, const KernelGraph& graph) {
  std::vector<bool> cut_before(graph.steps.size());
  for (const StepId id : graph.steps) {
    const Step& step = plan.steps[id];
    int position = -1;
    for (const SlotId slot : step.read_on_host) {
      const StepId producer = plan.slots[plan.slots[slot].root].producer;
      if (!IsUpdated(step, slot) || producer == kNoStep) continue;
      if (plan.steps[producer].kernel_graph == step.kernel_graph)
        position = std::max(position, plan.steps[producer].position);
    }
    if (position < 0) continue;
    do {
      ++position;
    } while (plan.steps[graph.steps[position]].kind != StepKind::kKernel);
    cut_before[position] = true;
  }
  return cut_before;
}

}  // namespace

void FindSegments(Plan& plan) {
  plan.segment_count = 0;
  plan.is_predictable = true;
  for (KernelGraph& graph : plan.kernel_graphs) {
    const std::vector<bool> cut_before = CutsForUpdates(plan, graph);
    for (int position = 0; position < std::ssize(graph.steps); ++position) {
      const Step& step = plan.steps[graph.steps[position]];
      const bool is_predictable = IsPredictable(plan, step);
      plan.is_predictable &= is_predictable && !step.TakesUpdates();
      if (position == 0 || cut_before[position] || graph.segments.back().is_predictable != is_predictable) {
        graph.segments.push_back({.id = plan.segment_count++, .begin = position, .is_predictable = is_predictable});
      }
      graph.segments.back().end = position + 1;
      if (step.TakesUpdates()) graph.segments.back().updated_steps.push_back(graph.steps[position]);
    }
    for (Segment& segment : graph.segments) {
      if (segment.is_predictable) segment.depends_on = ValuesOf(plan, graph.StepsOf(segment));
    }
  }
}

}  // namespace upflow
