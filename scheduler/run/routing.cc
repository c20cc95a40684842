#include "scheduler/run/routing.h"

namespace upflow {
namespace {

void FindRoots(const Plan& plan, Routing& routing) {
  std::vector<SlotId>& roots = routing.roots;
  for (SlotId id = 0; id < std::ssize(plan.slots); ++id) {
    const Slot& slot = plan.slots[id];
    roots[id] = slot.root == id ? id : roots[slot.root];
    if (slot.producer == kNoStep || plan.steps[slot.producer].kind != StepKind::kCopy) continue;
    const SlotId source = roots[plan.steps[slot.producer].inputs[0]];
    if (source < std::ssize(plan.inputs) && routing.on_device[source]) {
      roots[id] = source;
      routing.is_skipped[slot.producer] = true;
    }
  }
}

void CountUses(const Plan& plan, Routing& routing) {
  for (int index = static_cast<int>(routing.output_slots.size()) - 1; index >= 0; --index) {
    const SlotId root = routing.roots[routing.output_slots[index]];
    ++routing.uses[root];
    routing.output_at[root] = index;
  }
  for (StepId id = static_cast<StepId>(plan.steps.size()) - 1; id >= 0; --id) {
    const Step& step = plan.steps[id];
    if (step.kind == StepKind::kCopy && routing.uses[step.outputs[0]] == 0) routing.is_skipped[id] = true;
    if (routing.is_skipped[id]) continue;
    for (const std::vector<SlotId>* slots : {&step.inputs, &step.outputs}) {
      for (const SlotId slot : *slots) {
        if (slot != kNoSlot) ++routing.uses[routing.roots[slot]];
      }
    }
  }
}

Home HomeOf(const Plan& plan, const Routing& routing, const Step& producer, SlotId slot) {
  if (producer.kind == StepKind::kInfer) return Home::kKept;
  if (producer.kind == StepKind::kCopy && plan.IsShapeArithmetic(routing.roots[producer.inputs[0]])) return Home::kKept;
  const bool is_string = plan.graph.type(plan.slots[slot].value).dtype == DType::kString;
  return producer.kind == StepKind::kStructural || is_string || routing.output_at[slot] >= 0 ? Home::kOwn
                                                                                             : Home::kArena;
}

void FindHomes(const Plan& plan, Routing& routing) {
  for (StepId id = 0; id < std::ssize(plan.steps); ++id) {
    const Step& step = plan.steps[id];
    if (routing.is_skipped[id]) continue;
    for (const SlotId slot : step.outputs) {
      if (slot != kNoSlot) routing.homes[slot] = HomeOf(plan, routing, step, slot);
    }
    if (step.kind != StepKind::kStructural) continue;
    for (const SlotId slot : step.inputs) {
      if (slot != kNoSlot && routing.homes[routing.roots[slot]] == Home::kArena) {
        routing.homes[routing.roots[slot]] = Home::kOwn;
      }
    }
  }
}

}  // namespace

Routing::Routing(const Plan& plan, std::vector<bool> memories)
    : on_device(std::move(memories)),
      roots(plan.slots.size()),
      is_skipped(plan.steps.size()),
      uses(plan.slots.size()),
      output_at(plan.slots.size(), -1),
      homes(plan.slots.size(), Home::kGiven) {
  for (const PlanOutput& output : plan.outputs) {
    output_slots.push_back(on_device[plan.inputs.size() + output_slots.size()] ? output.where_computed
                                                                               : output.on_host);
  }
  FindRoots(plan, *this);
  CountUses(plan, *this);
  FindHomes(plan, *this);
}

}  // namespace upflow
