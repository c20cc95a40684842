// Capture and replay.

#include <algorithm>
#include <span>
#include <utility>

#include "backends/ascend/cann/runtime.h"
#include "backends/ascend/emulator/chip.h"
#include "backends/ascend/emulator/handles.h"
#include "backends/ascend/emulator/monitor.h"
#include "backends/ascend/emulator/runtime/machine.h"

namespace upflow::emulator {
namespace {

bool EveryStreamRejoined(Capture& capture) {
  Clock seen = capture.schedule.QueueOf(capture.origin).clock;
  for (const auto& [stream, queue] : capture.schedule.queues()) {
    if (seen[stream] < queue.entries.size()) return false;
  }
  return true;
}

aclError CheckEnd(Capture& capture) {
  if (ThisCallMustFail()) return InjectedFailure();
  if (capture.status == ACL_MODEL_RI_CAPTURE_STATUS_INVALIDATED) {
    return Refuse(cann::kCaptureInvalidated, "an earlier error spoiled the capture");
  }
  if (capture.mode != ACL_MODEL_RI_CAPTURE_MODE_RELAXED && capture.thread != std::this_thread::get_id()) {
    return Violation(cann::kForbiddenByCaptureMode, "only a relaxed capture may end on another thread");
  }
  if (capture.open_group) return Refuse(cann::kRuntimeInvalidParameter, "a task group has not ended");
  if (!EveryStreamRejoined(capture)) {
    return Violation(cann::kStreamNotJoined, "a stream joined the capture, and the first stream never waited for it");
  }
  return cann::kSuccess;
}

void Discard(const Machine& machine, Capture& capture) {
  for (const Task& task : capture.tasks) {
    for (const Access& access : task.accesses) --access.allocation->captures;
  }
  capture.tasks.clear();
  for (const aclrtTaskGrp group : capture.groups) RemoveHandle(group);
  machine->devices[capture.device].streams -= capture.streams;
  RemoveHandle(capture.handle);
}

Fault Replay(const Capture& capture) {
  Fault last;
  for (const Task& task : capture.tasks) {
    if (Fault fault = task.run(); fault.code != cann::kSuccess) last = {cann::kReplayFailed, std::move(fault.text)};
  }
  return last;
}

}  // namespace

extern "C" {

aclError aclmdlRICaptureBegin(aclrtStream handle, aclmdlRICaptureMode mode) {
  const Machine machine;
  std::shared_ptr<Stream> stream;
  UF_CANN_TRY(machine.UseStream(handle, stream));
  if (ChipIs(k310B)) return Refuse(cann::kFeatureUnsupported, "{} cannot capture", TheChip().soc_name);
  if (stream->is_default) return Violation(cann::kFeatureUnsupported, "the default stream cannot be captured");
  if (stream->capture) return Violation(cann::kStreamIsCaptured, "the stream is already being captured");
  Device& device = machine->devices[stream->device];
  if (device.streams >= TheChip().max_streams) return Refuse(cann::kOutOfStreams, "a capture needs a free stream");
  ++device.streams;
  stream->capture = std::make_shared<Capture>(Capture{handle, stream->device, mode, std::this_thread::get_id()});
  stream->capture->handle = NewHandle<aclmdlRI>(stream->capture);
  stream->capture->schedule.QueueOf(handle);
  machine->open_captures.insert(stream->capture);
  return cann::kSuccess;
}

aclError aclmdlRICaptureEnd(aclrtStream handle, aclmdlRI* model) {
  UF_CANN_TRY(RequirePointer(model, "modelRI"));
  *model = nullptr;
  const Machine machine;
  std::shared_ptr<Stream> stream;
  UF_CANN_TRY(machine.UseStream(handle, stream));
  const std::shared_ptr<Capture> capture = stream->capture;
  if (!capture || capture->origin != handle) {
    return Violation(cann::kStreamNotCapturing, "no capture began on this stream");
  }
  const aclError error = CheckEnd(*capture);
  for (const auto& [member, queue] : capture->schedule.queues()) Find<Stream>(member)->capture = nullptr;
  capture->schedule = {};
  machine->open_captures.erase(capture);
  if (error == cann::kSuccess) {
    *model = capture->handle;
  } else {
    Discard(machine, *capture);
  }
  return error;
}

aclError aclmdlRICaptureGetInfo(aclrtStream handle, aclmdlRICaptureStatus* status, aclmdlRI* model) {
  const Machine machine;
  std::shared_ptr<Stream> stream;
  UF_CANN_TRY(machine.UseStream(handle, stream));
  if (status != nullptr) *status = stream->capture ? stream->capture->status : ACL_MODEL_RI_CAPTURE_STATUS_NONE;
  if (model != nullptr) *model = stream->capture ? stream->capture->handle : nullptr;
  return cann::kSuccess;
}

aclError aclmdlRICaptureTaskGrpBegin(aclrtStream handle) {
  const Machine machine;
  std::shared_ptr<Stream> stream;
  UF_CANN_TRY(machine.UseStream(handle, stream));
  if (!stream->capture) return Violation(cann::kStreamNotCapturing, "a task group needs a capture");
  if (stream->capture->open_group) return Violation(cann::kRuntimeInvalidParameter, "task groups do not nest");
  stream->capture->open_group = stream->capture->tasks.size();
  return cann::kSuccess;
}

aclError aclmdlRICaptureTaskGrpEnd(aclrtStream handle, aclrtTaskGrp* group) {
  UF_CANN_TRY(RequirePointer(group, "handle"));
  const Machine machine;
  std::shared_ptr<Stream> stream;
  UF_CANN_TRY(machine.UseStream(handle, stream));
  const std::shared_ptr<Capture> capture = stream->capture;
  if (!capture || !capture->open_group) return Violation(cann::kRuntimeInvalidParameter, "no task group has begun");
  const size_t begin = *std::exchange(capture->open_group, std::nullopt);
  *group = NewHandle<aclrtTaskGrp>(std::make_shared<TaskGroup>(TaskGroup{capture, begin, capture->tasks.size()}));
  capture->groups.push_back(*group);
  return cann::kSuccess;
}

aclError aclmdlRICaptureTaskUpdateBegin(aclrtStream handle, aclrtTaskGrp group_handle) {
  const Machine machine;
  std::shared_ptr<Stream> stream;
  std::shared_ptr<TaskGroup> group;
  UF_CANN_TRY(machine.UseStream(handle, stream));
  UF_CANN_TRY(Require(group_handle, group));
  const std::shared_ptr<Capture> capture = group->capture.lock();
  if (stream->capture || machine->open_captures.contains(capture)) {
    return Violation(cann::kStreamIsCaptured, "tasks are updated after their capture, on a stream that has none");
  }
  if (stream->updates) return Violation(cann::kRuntimeInvalidParameter, "the stream is already updating tasks");
  if (!machine->schedule.Reached(capture->replays)) {
    return Violation(cann::kRuntimeInvalidParameter, "a replay of these tasks is still queued");
  }
  stream->updated_group = std::move(group);
  stream->updates = std::make_shared<std::vector<Task>>();
  return cann::kSuccess;
}

aclError aclmdlRICaptureTaskUpdateEnd(aclrtStream handle) {
  const Machine machine;
  std::shared_ptr<Stream> stream;
  UF_CANN_TRY(machine.UseStream(handle, stream));
  if (!stream->updates) return Violation(cann::kRuntimeInvalidParameter, "no update has begun");
  const std::shared_ptr<std::vector<Task>> updates = std::move(stream->updates);
  const std::shared_ptr<TaskGroup> group = std::move(stream->updated_group);
  const std::shared_ptr<Capture> capture = group->capture.lock();
  if (!capture) return Violation(cann::kRuntimeInvalidParameter, "the capture was destroyed during its update");
  const std::span tasks = std::span(capture->tasks).subspan(group->begin, group->end - group->begin);
  if (!std::ranges::equal(tasks, *updates, {}, &Task::name, &Task::name)) {
    return Refuse(cann::kRuntimeInvalidParameter, "an update must keep the number and the kinds of the tasks");
  }
  for (size_t i = 0; i < tasks.size(); ++i) {
    for (const Access& access : tasks[i].accesses) --access.allocation->captures;
    tasks[i] = std::move((*updates)[i]);
    for (const Access& access : tasks[i].accesses) ++access.allocation->captures;
  }
  return cann::kSuccess;
}

aclError aclmdlRIExecuteAsync(aclmdlRI model, aclrtStream handle) {
  Machine machine;
  std::shared_ptr<Stream> stream;
  std::shared_ptr<Capture> capture;
  UF_CANN_TRY(machine.UseStream(handle, stream));
  UF_CANN_TRY(Require(model, capture));
  if (stream->capture || machine->open_captures.contains(capture)) {
    return Violation(cann::kStreamIsCaptured, "nothing can be replayed before its capture, or the stream's, has ended");
  }
  if (capture->device != stream->device) {
    return Violation(cann::kStreamOfOtherContext, "the work was captured on device {}", capture->device);
  }
  Task replay{.name = "a replay", .run = [capture] { return Replay(*capture); }};
  for (const Task& task : capture->tasks) {
    replay.accesses.insert(replay.accesses.end(), task.accesses.begin(), task.accesses.end());
  }
  UF_CANN_TRY(machine.Submit(*stream, std::move(replay)));
  capture->replays[stream->handle] = machine->schedule.QueueOf(stream->handle).clock[stream->handle];
  Count(&Counters::replays);
  return cann::kSuccess;
}

aclError aclmdlRIDestroy(aclmdlRI model) {
  const Machine machine;
  std::shared_ptr<Capture> capture;
  UF_CANN_TRY(Require(model, capture));
  if (machine->open_captures.contains(capture)) return Violation(cann::kStreamIsCaptured, "end the capture first");
  if (!machine->schedule.Reached(capture->replays)) {
    return Violation(cann::kRuntimeInvalidParameter, "a replay is still queued; synchronise first");
  }
  Discard(machine, *capture);
  return cann::kSuccess;
}

}  // extern "C"

const bool kExported = AddExports({
    UF_EMU_EXPORT(aclmdlRICaptureBegin),
    UF_EMU_EXPORT_AS(aclmdlRICaptureEnd, kDecides),
    UF_EMU_EXPORT(aclmdlRICaptureGetInfo),
    UF_EMU_EXPORT(aclmdlRICaptureTaskGrpBegin),
    UF_EMU_EXPORT_AS(aclmdlRICaptureTaskGrpEnd, kDoesItsWork),
    UF_EMU_EXPORT(aclmdlRICaptureTaskUpdateBegin),
    UF_EMU_EXPORT_AS(aclmdlRICaptureTaskUpdateEnd, kDoesItsWork),
    UF_EMU_EXPORT(aclmdlRIExecuteAsync),
    UF_EMU_EXPORT_AS(aclmdlRIDestroy, kDoesItsWork),
});

}  // namespace upflow::emulator
