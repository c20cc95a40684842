#include "scheduler/run/record.h"

namespace upflow {

Record::Record(const Plan& plan, Extents shapes, const std::vector<bool>& input_is_on_device,
               std::vector<SlotId> outputs)
    : key(std::move(shapes)),
      output_slots(std::move(outputs)),
      roots(plan.slots.size()),
      is_skipped(plan.steps.size()),
      uses(plan.slots.size()),
      output_at(plan.slots.size(), -1),
      types(plan.graph.values.size()),
      sizes(plan.slots.size()),
      addresses(plan.slots.size()),
      kept(plan.slots.size()),
      instances(plan.steps.size()) {
  for (SlotId id = 0; id < std::ssize(plan.slots); ++id) {
    const Slot& slot = plan.slots[id];
    roots[id] = slot.root == id ? id : roots[slot.root];
    if (slot.constant != nullptr) {
      addresses[id] = slot.constant->data();
      sizes[id] = slot.constant->size();
    }
    if (slot.producer == kNoStep || plan.steps[slot.producer].kind != StepKind::kCopy) continue;
    const SlotId source = roots[plan.steps[slot.producer].inputs[0]];
    if (source < std::ssize(input_is_on_device) && input_is_on_device[source]) {
      roots[id] = source;
      is_skipped[slot.producer] = true;
    }
  }
  for (int index = static_cast<int>(output_slots.size()) - 1; index >= 0; --index) {
    ++uses[roots[output_slots[index]]];
    output_at[roots[output_slots[index]]] = index;
  }
  for (StepId id = static_cast<StepId>(plan.steps.size()) - 1; id >= 0; --id) {
    const Step& step = plan.steps[id];
    if (step.kind == StepKind::kCopy && uses[step.outputs[0]] == 0) is_skipped[id] = true;
    if (is_skipped[id]) continue;
    for (const std::vector<SlotId>* slots : {&step.inputs, &step.outputs}) {
      for (const SlotId slot : *slots) {
        if (slot != kNoSlot) ++uses[roots[slot]];
      }
    }
  }
}

}  // namespace upflow
