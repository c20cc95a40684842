#include "scheduler/run/replay.h"

#include <algorithm>
#include <map>

#include "scheduler/device/runtime.h"
#include "scheduler/run/launch.h"
#include "scheduler/run/stages.h"

namespace upflow {
namespace {

// A device copies about this much in the time that the host takes for a launch.
constexpr size_t kBytesWorthALaunch = size_t{1} << 20;

bool HasWork(const Frame& frame, StepId id) {
  const Step& step = frame.plan.steps[id];
  if (step.kind == StepKind::kKernel) return !frame.record->instances[id]->has_nothing_to_do;
  return step.kind == StepKind::kCopy && frame.routing->homes[step.outputs[0]] != Home::kKept;
}

void NoteOwnMemory(const Frame& frame, StepId id, LaunchList& list) {
  const Routing& routing = *frame.routing;
  const Step& step = frame.plan.steps[id];
  for (const std::vector<SlotId>* slots : {&step.inputs, &step.outputs}) {
    for (const SlotId slot : *slots) {
      const SlotId root = routing.roots[slot];
      if (routing.homes[root] != Home::kOwn) continue;
      if (slots == &step.outputs) list.to_allocate.push_back(root);
      if (routing.output_at[root] < 0) list.to_release.emplace_back(root, id);
    }
  }
}

void NoteOutsiders(const Frame& frame, LaunchList& list) {
  std::map<SlotId, bool> is_written;
  for (size_t index = list.begin; index < list.end; ++index) {
    for (const KernelOperand& operand : frame.plan.steps[list.steps[index]].operands) {
      if (operand.slot == kNoSlot) continue;
      const SlotId root = frame.routing->roots[operand.slot];
      const bool is_outsider = root < std::ssize(frame.plan.inputs) || frame.routing->homes[root] == Home::kOwn;
      if (is_outsider) is_written[root] |= operand.is_output;
    }
  }
  for (const auto& [root, written] : is_written) list.outsiders.push_back({.root = root, .is_written = written});
}

std::unique_ptr<LaunchList> ListLaunches(const Frame& frame, const KernelGraph& graph, const Segment& segment) {
  auto list = std::make_unique<LaunchList>();
  std::vector<StepId>& steps = list->steps;
  for (const StepId id : graph.StepsOf(segment)) {
    if (frame.routing->is_skipped[id]) continue;
    if (HasWork(frame, id)) steps.push_back(id);
    NoteOwnMemory(frame, id, *list);
  }
  const auto is_kernel = [&](StepId id) { return frame.plan.steps[id].kind == StepKind::kKernel; };
  const auto begin = std::find_if(steps.begin(), steps.end(), is_kernel);
  const auto end = std::find_if_not(begin, steps.end(), is_kernel);
  list->begin = begin - steps.begin();
  list->end = end - steps.begin();
  list->can_capture = graph.space != nullptr && graph.space->has_capture() && end - begin > 1 &&
                      std::none_of(end, steps.end(), is_kernel);
  if (list->can_capture) NoteOutsiders(frame, *list);
  return list;
}

Status LaunchRange(Frame& frame, const LaunchList& list, size_t begin, size_t end, InFlight& in_flight) {
  for (size_t index = begin; index < end && !frame.has_failed.load(std::memory_order_relaxed); ++index) {
    const StepId id = list.steps[index];
    UF_RETURN_IF_ERROR(frame.options->control.Check());
    void* workspace = frame.record->addresses[WorkspaceOf(frame.plan, id)];
    UF_RETURN_IF_ERROR(Launch(frame, id, in_flight, workspace).In("{}", frame.plan.steps[id].label));
  }
  return Ok();
}

// Whether copying the operands that move costs less than the launches that a capture saves.
bool AffordsStandIns(const Frame& frame, const LaunchList& list) {
  size_t bytes = 0;
  for (const LaunchList::Outsider& outsider : list.outsiders) {
    if (outsider.has_moved) bytes += frame.record->sizes[outsider.root];
  }
  return bytes <= (list.end - list.begin) * kBytesWorthALaunch;
}

// Drops a capture that this run's addresses do not suit, and returns whether the run should use one.
bool FollowAddresses(const Frame& frame, const Arena* arena, LaunchList& list) {
  bool any_moves = false;
  for (LaunchList::Outsider& outsider : list.outsiders) {
    void* address = frame.record->addresses[outsider.root];
    void* before = std::exchange(outsider.address, address);
    if (before == nullptr || before == address) continue;
    any_moves = true;
    if (!std::exchange(outsider.has_moved, true)) list.DropCapture();
  }
  const bool is_worthwhile = !any_moves || AffordsStandIns(frame, list);
  if (list.capture != nullptr && !(is_worthwhile && list.capture->LiesIn(arena))) list.DropCapture();
  return is_worthwhile;
}

Result<std::vector<StandIn>> MakeStandIns(const Frame& frame, const LaunchList& list, Device& device) {
  std::vector<StandIn> stand_ins;
  if (!AffordsStandIns(frame, list)) return stand_ins;
  for (const LaunchList::Outsider& outsider : list.outsiders) {
    if (!outsider.has_moved) continue;
    UF_ASSIGN_OR_RETURN(std::shared_ptr<Storage> storage,
                        Storage::Allocate(device.memory(), frame.record->sizes[outsider.root]));
    stand_ins.push_back({.root = outsider.root, .is_written = outsider.is_written, .storage = std::move(storage)});
  }
  return stand_ins;
}

Status CaptureLaunches(Frame& frame, const LaunchList& list, const InFlight& in_flight,
                       std::span<const StandIn> stand_ins) {
  for (const StepId id : std::span(list.steps).subspan(list.begin, list.end - list.begin)) {
    void* workspace = frame.record->addresses[WorkspaceOf(frame.plan, id)];
    UF_RETURN_IF_ERROR(
        LaunchIntoCapture(frame, id, in_flight, workspace, stand_ins).In("{}", frame.plan.steps[id].label));
  }
  return Ok();
}

Status MakeCapture(Frame& frame, LaunchList& list, Device& device, const InFlight& in_flight) {
  for (size_t index = list.begin; index < list.end; ++index) {
    if (frame.record->instances[list.steps[index]]->substitute) return Unsupported("a kernel has a substitute");
  }
  const ufb_backend& api = device.api();
  UF_ASSIGN_OR_RETURN(std::vector<StandIn> stand_ins, MakeStandIns(frame, list, device));
  UF_RETURN_IF_ERROR(Check(api.begin_capture(in_flight.stream.handle())));
  const Status launched = Guarded([&] { return CaptureLaunches(frame, list, in_flight, stand_ins); });
  ufb_capture* handle = nullptr;
  const Status ended = Check(api.end_capture(in_flight.stream.handle(), &handle));
  Owned<ufb_capture> capture(handle, api.release_capture);
  UF_RETURN_IF_ERROR(launched);
  UF_RETURN_IF_ERROR(ended);
  auto made = std::make_shared<Capture>(std::move(capture), std::move(stand_ins), frame.arenas.ArenaIn(&device));
  frame.arenas.AddDependent(&device, made);
  list.capture = std::move(made);
  return Ok();
}

// A capture only saves time, and has run nothing. So whatever goes wrong, the list gets plain launches from now on.
Status TryCapture(Frame& frame, LaunchList& list, Device& device, const InFlight& in_flight) {
  const Status status = MakeCapture(frame, list, device, in_flight);
  if (status.ok()) return Ok();
  UF_RETURN_IF_ERROR(frame.options->control.Check());
  list.can_capture = false;
  frame.plan.runtime().log().Write(status.code() == ErrorCode::kUnsupported ? LogLevel::kDebug : LogLevel::kWarning,
                                   "{} launches kernels one by one, as it did not capture them: {}", device.name(),
                                   status.message());
  return Ok();
}

Status ReplayCapture(const Frame& frame, const Capture& capture, const Device& device, const Stream& stream) {
  UF_RETURN_IF_ERROR(frame.options->control.Check());
  for (const auto& [root, is_written, storage] : capture.stand_ins()) {
    if (is_written) continue;
    UF_RETURN_IF_ERROR(stream.Copy(UFB_COPY_ON_DEVICE, storage->data(), frame.AddressOf(root), storage->size()));
  }
  UF_RETURN_IF_ERROR(Check(device.api().replay(stream.handle(), capture.handle())));
  for (const auto& [root, is_written, storage] : capture.stand_ins()) {
    if (!is_written) continue;
    UF_RETURN_IF_ERROR(stream.Copy(UFB_COPY_ON_DEVICE, frame.AddressOf(root), storage->data(), storage->size()));
  }
  return Ok();
}

Status LaunchAll(Frame& frame, LaunchList& list, Device* space, InFlight& in_flight) {
  if (!list.can_capture || frame.options->control.profiles() ||
      !FollowAddresses(frame, frame.arenas.ArenaIn(space), list)) {
    return LaunchRange(frame, list, 0, list.steps.size(), in_flight);
  }
  UF_RETURN_IF_ERROR(LaunchRange(frame, list, 0, list.begin, in_flight));
  if (frame.has_failed) return Ok();
  if (list.capture == nullptr) UF_RETURN_IF_ERROR(TryCapture(frame, list, *space, in_flight));
  if (list.capture == nullptr) return LaunchRange(frame, list, list.begin, list.steps.size(), in_flight);
  const Status replayed = ReplayCapture(frame, *list.capture, *space, in_flight.stream);
  if (replayed.code() == ErrorCode::kUnsupported) {
    UF_RETURN_IF_ERROR(in_flight.stream.Synchronize());  // Copies into its stand-ins may be queued.
    list.DropCapture();
    return LaunchRange(frame, list, list.begin, list.steps.size(), in_flight);
  }
  UF_RETURN_IF_ERROR(replayed);
  return LaunchRange(frame, list, list.end, list.steps.size(), in_flight);
}

bool IsUnchanged(const Frame& frame, const Segment& segment) {
  return segment.is_predictable &&
         (!frame.has_new_types.load(std::memory_order_relaxed) ||
          std::ranges::none_of(segment.depends_on, [&](ValueId value) { return frame.HasChanged(value); }));
}

// Gives the segment's instances this run's host values, and says whether they have all taken them.
Result<bool> UpdateInstances(Frame& frame, const Segment& segment, std::unique_ptr<LaunchList>& list) {
  for (const StepId id : segment.updated_steps) {
    const std::shared_ptr<Instance> before = frame.record->instances[id];
    const Status status = Prepare(frame, id);
    if (status.ok() && frame.record->instances[id] == before) continue;
    list = nullptr;  // Its capture ends before the instance.
    UF_RETURN_IF_ERROR(status);
    return false;
  }
  return true;
}

}  // namespace

void PlaceInArenas(Frame& frame) {
  Record& record = *frame.record;
  const std::vector<Allocator::Loan>& loans = frame.arenas.loans();
  const bool has_same_offsets = record.placed_for == record.bounds.version();
  const auto id_of = [](const Allocator::Loan& loan) { return loan->id; };
  if (has_same_offsets && std::ranges::equal(record.placed_in, loans, {}, {}, id_of)) return;
  if (!has_same_offsets) record.launch_lists.clear();
  record.launch_lists.resize(frame.plan.segment_count);
  for (ArenaItem item = 0; item < record.addresses.size(); ++item) {
    if (void* address = frame.arenas.AddressOf(item)) record.addresses[item] = address;
  }
  record.placed_for = record.bounds.version();
  record.placed_in.resize(loans.size());
  std::ranges::transform(loans, record.placed_in.begin(), id_of);
}

Status Replay(Frame& frame, int kernel_graph) {
  const KernelGraph& graph = frame.plan.kernel_graphs[kernel_graph];
  InFlight& in_flight = frame.in_flight[kernel_graph];
  for (const Segment& segment : graph.segments) {
    if (frame.has_failed.load(std::memory_order_relaxed)) break;
    std::unique_ptr<LaunchList>& list = frame.record->launch_lists[segment.id];
    UF_ASSIGN_OR_RETURN(const bool repeats,
                        IsUnchanged(frame, segment) ? UpdateInstances(frame, segment, list) : false);
    if (!repeats) {
      list = nullptr;
      UF_RETURN_IF_ERROR(RunStages(frame, kernel_graph, segment.begin, segment.end));
      continue;
    }
    if (list == nullptr) list = ListLaunches(frame, graph, segment);
    for (const SlotId root : list->to_allocate) UF_RETURN_IF_ERROR(frame.Allocate(root));
    UF_RETURN_IF_ERROR(LaunchAll(frame, *list, graph.space, in_flight));
    for (const auto& [root, step] : list->to_release) frame.Release(root, frame.plan.steps[step], in_flight);
  }
  return Ok();
}

}  // namespace upflow
