#include "scheduler/run/replay.h"

#include <algorithm>

#include "scheduler/run/launch.h"

namespace upflow {
namespace {

// From this size on, an arena is worth returning the blocks that the first run left in the allocator's cache.
constexpr size_t kLargeArena = size_t{1} << 20;

bool HasWork(const Plan& plan, const Record& record, StepId id) {
  const Step& step = plan.steps[id];
  if (step.kind == StepKind::kKernel) return !record.instances[id]->has_nothing_to_do;
  return step.kind == StepKind::kCopy && !record.is_skipped[id] && record.kept[step.outputs[0]] == nullptr;
}

Script WriteScript(const Plan& plan, const Record& record, const KernelGraph& graph) {
  Script script;
  std::copy_if(graph.steps.begin(), graph.steps.end(), std::back_inserter(script.steps),
               [&](StepId id) { return HasWork(plan, record, id); });
  const auto is_kernel = [&](StepId id) { return plan.steps[id].kind == StepKind::kKernel; };
  const auto begin = std::find_if(script.steps.begin(), script.steps.end(), is_kernel);
  const auto end = std::find_if_not(begin, script.steps.end(), is_kernel);
  script.begin = begin - script.steps.begin();
  script.end = end - script.steps.begin();
  const auto is_substituted = [&](StepId id) { return record.instances[id]->substitute.has_value(); };
  script.can_capture = graph.space != nullptr && graph.space->has_capture() && end - begin > 1 &&
                       std::none_of(end, script.steps.end(), is_kernel) && std::none_of(begin, end, is_substituted);
  for (auto id = begin; script.can_capture && id != end; ++id) {
    for (const KernelOperand& operand : plan.steps[*id].operands) {
      const SlotId root = operand.slot != kNoSlot ? record.roots[operand.slot] : kNoSlot;
      if (root != kNoSlot && (root < std::ssize(plan.inputs) || record.output_at[root] >= 0))
        script.moving.push_back(root);
    }
  }
  return script;
}

void PlanReplay(const Plan& plan, Record& record) {
  record.scripts.clear();
  for (const KernelGraph& graph : plan.kernel_graphs) record.scripts.push_back(WriteScript(plan, record, graph));
  record.fresh_slots.clear();
  for (SlotId slot = 0; slot < std::ssize(plan.slots); ++slot) {
    const bool is_computed = plan.slots[slot].producer != kNoStep && record.kept[slot] == nullptr;
    if (is_computed && record.output_at[slot] >= 0) record.fresh_slots.push_back(slot);
  }
  record.workspaces.resize(plan.steps.size());
  record.arena_plan = PlanArenas(plan, record);
}

Status MoveIntoArenas(const Plan& plan, Record& record, Arenas& arenas) {
  std::vector<std::byte*> bases;
  for (const auto& [space, size] : record.arena_plan->arenas) {
    std::shared_ptr<Storage>& block = arenas.blocks[space];
    if (block == nullptr || block->size() < size) {
      ++arenas.generation;
      block = nullptr;
      if (size >= kLargeArena) plan.MemoryOf(space).allocator->Trim();
      UF_ASSIGN_OR_RETURN(block, Storage::AllocateLasting(plan.MemoryOf(space), size));
    }
    bases.push_back(static_cast<std::byte*>(block->data()));
  }
  for (const auto& [slot, place] : record.arena_plan->slots) record.addresses[slot] = bases[place.arena] + place.offset;
  for (const auto& [id, place] : record.arena_plan->workspaces)
    record.workspaces[id] = bases[place.arena] + place.offset;
  for (Script& script : record.scripts) script.capture = nullptr;
  record.arena_generation = arenas.generation;
  return Ok();
}

Status LaunchRange(Frame& frame, const Script& script, size_t begin, size_t end, Lane& lane) {
  for (size_t index = begin; index < end && !frame.has_failed.load(std::memory_order_relaxed); ++index) {
    const StepId id = script.steps[index];
    UF_RETURN_IF_ERROR(frame.options->control.Check());
    UF_RETURN_IF_ERROR(Launch(frame, id, lane, frame.record->workspaces[id]).In("{}", frame.plan.steps[id].label));
  }
  return Ok();
}

// Leaves the script without a capture if the device declines.
Status Capture(Frame& frame, Script& script, const ufb_backend& api, Lane& lane) {
  const Status begun = Check(api.begin_capture(lane.stream.handle()));
  script.can_capture = begun.code() != ErrorCode::kUnsupported;
  if (!script.can_capture) return Ok();
  UF_RETURN_IF_ERROR(begun);
  const Status launched = Guarded([&] { return LaunchRange(frame, script, script.begin, script.end, lane); });
  ufb_capture* handle = nullptr;
  const Status ended = Check(api.end_capture(lane.stream.handle(), &handle));
  Owned<ufb_capture> capture(handle, api.release_capture);
  UF_RETURN_IF_ERROR(launched);
  UF_RETURN_IF_ERROR(ended);
  if (frame.has_failed) return Ok();  // It may lack some launches.
  script.capture = std::move(capture);
  script.captured.clear();
  for (const SlotId slot : script.moving) script.captured.push_back(frame.AddressOf(slot));
  return Ok();
}

}  // namespace

Status PrepareReplay(Frame& frame, Arenas& arenas) {
  Record& record = *frame.record;
  if (!record.arena_plan) PlanReplay(frame.plan, record);
  if (record.arena_generation != arenas.generation) UF_RETURN_IF_ERROR(MoveIntoArenas(frame.plan, record, arenas));
  for (const SlotId slot : record.fresh_slots) UF_RETURN_IF_ERROR(frame.Allocate(slot));
  return Ok();
}

Status Replay(Frame& frame, int kernel_graph) {
  Script& script = frame.record->scripts[kernel_graph];
  Lane& lane = frame.lanes[kernel_graph];
  if (!script.can_capture || frame.options->control.profiles())
    return LaunchRange(frame, script, 0, script.steps.size(), lane);

  const ufb_backend& api = frame.plan.kernel_graphs[kernel_graph].space->api();
  UF_RETURN_IF_ERROR(LaunchRange(frame, script, 0, script.begin, lane));
  if (script.capture == nullptr) UF_RETURN_IF_ERROR(Capture(frame, script, api, lane));
  const auto is_unmoved = [&](SlotId slot, const void* address) { return frame.AddressOf(slot) == address; };
  if (script.capture == nullptr ||
      !std::equal(script.moving.begin(), script.moving.end(), script.captured.begin(), is_unmoved)) {
    return LaunchRange(frame, script, script.begin, script.steps.size(), lane);
  }
  UF_RETURN_IF_ERROR(frame.options->control.Check());
  UF_RETURN_IF_ERROR(Check(api.replay(lane.stream.handle(), script.capture.get())));
  return LaunchRange(frame, script, script.end, script.steps.size(), lane);
}

}  // namespace upflow
