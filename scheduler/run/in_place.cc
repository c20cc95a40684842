#include "scheduler/run/in_place.h"

#include <algorithm>

#include "scheduler/device/transfer.h"

namespace upflow {
namespace {

// The input that the kernel behind `root` can update and that nothing else reads, or null.
const Buffer* UpdatableInput(const Frame& frame, SlotId root) {
  const SlotId source = frame.plan.slots[root].updates;
  if (source == kNoSlot) return nullptr;
  const SlotId input = frame.routing->roots[source];  // Inputs have the first slots.
  const bool is_free = input < std::ssize(frame.inputs) && frame.routing->uses[input] == 1;
  return is_free && frame.record->sizes[input] == frame.record->sizes[root] ? frame.inputs[input] : nullptr;
}

int64_t InputsThatOverlap(const Frame& frame, const Buffer& given) {
  return std::ranges::count_if(frame.inputs, [&](const Buffer* input) { return Overlap(*input, given); });
}

}  // namespace

bool MayComputeIn(const Frame& frame, SlotId root, const Buffer& given) {
  const int64_t overlaps = InputsThatOverlap(frame, given);
  if (overlaps == 0) return true;
  const Buffer* input = UpdatableInput(frame, root);
  if (overlaps > 1 || input == nullptr || !Overlap(*input, given) || input->data() != given.data()) return false;
  frame.options->control.ForbidRetry();  // Another attempt would start from other inputs.
  return true;
}

Status DetachOutputsFromInputs(Frame& frame) {
  const auto is_an_input = [&](const Buffer& given) { return InputsThatOverlap(frame, given) > 0; };
  if (std::ranges::none_of(frame.options->output_buffers, is_an_input)) return Ok();
  frame.options->control.ForbidRetry();
  const Plan& plan = frame.plan;
  for (const SlotId slot : frame.routing->output_slots) {
    const SlotId root = frame.routing->roots[slot];
    const StepId producer = plan.slots[root].producer;
    const bool is_computed = producer != kNoStep && plan.steps[producer].kind != StepKind::kStructural;
    if (is_computed || !frame.buffers[root].present()) continue;
    const Buffer output = frame.BufferOf(slot);
    UF_ASSIGN_OR_RETURN(const Buffer copy, Duplicate(output, plan.MemoryOf(output.device())));
    frame.Bind(root, copy);
  }
  return Ok();
}

}  // namespace upflow
