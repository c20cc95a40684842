#include "scheduler/plan/segments.h"

#include <algorithm>

namespace upflow {
namespace {

// Whether the types of its inputs decide all that the step does but for its launch.
bool IsPredictable(const Plan& plan, const Step& step) {
  const auto follows_from_shapes = [&](SlotId slot) {
    const SlotId root = plan.slots[slot].root;
    return plan.slots[root].constant != nullptr || plan.IsShapeArithmetic(root);
  };
  const auto is_string = [&](SlotId slot) { return plan.graph.type(plan.slots[slot].value).dtype == DType::kString; };
  return !step.shapes_from_launch && std::ranges::all_of(step.read_on_host, follows_from_shapes) &&
         std::ranges::none_of(step.outputs, is_string);
}

std::vector<ValueId> ValuesOf(const Plan& plan, std::span<const StepId> steps) {
  std::vector<ValueId> values;
  for (const StepId id : steps) {
    const Step& step = plan.steps[id];
    for (const NodeId node : step.nodes) {
      values.insert(values.end(), plan.graph.nodes[node].inputs.begin(), plan.graph.nodes[node].inputs.end());
    }
    // A conversion has no node, and the view that it reads may change while its root does not.
    for (const SlotId slot : step.inputs) {
      values.insert(values.end(), {plan.slots[slot].value, plan.slots[plan.slots[slot].root].value});
    }
  }
  std::erase_if(values, [&](ValueId value) { return value == kNoValue || plan.has_fixed_type[value]; });
  std::ranges::sort(values);
  values.erase(std::unique(values.begin(), values.end()), values.end());
  return values;
}

}  // namespace

void FindSegments(Plan& plan) {
  plan.segment_count = 0;
  plan.is_predictable = true;
  for (KernelGraph& graph : plan.kernel_graphs) {
    for (int position = 0; position < std::ssize(graph.steps); ++position) {
      const bool is_predictable = IsPredictable(plan, plan.steps[graph.steps[position]]);
      plan.is_predictable &= is_predictable;
      if (position == 0 || graph.segments.back().is_predictable != is_predictable) {
        graph.segments.push_back({.id = plan.segment_count++, .begin = position, .is_predictable = is_predictable});
      }
      graph.segments.back().end = position + 1;
    }
    for (Segment& segment : graph.segments) {
      if (segment.is_predictable) segment.depends_on = ValuesOf(plan, graph.StepsOf(segment));
    }
  }
}

}  // namespace upflow
