// Streams and events.

#include "backends/ascend/cann/runtime.h"
#include "backends/ascend/emulator/chip.h"
#include "backends/ascend/emulator/handles.h"
#include "backends/ascend/emulator/monitor.h"
#include "backends/ascend/emulator/runtime/machine.h"

namespace upflow::emulator {
namespace {

struct Event {
  static constexpr char kKind[] = "event";
  enum class Maker { kPlain, kWithFlag, kExWithFlag };

  Maker maker;
  bool can_be_awaited;
  int device = 0;
  bool is_recorded = false;
  Clock clock;
  std::shared_ptr<Capture> capture;  // The one in which it was last recorded.

  bool NeedsReset() const { return maker == Maker::kWithFlag && can_be_awaited; }
};

aclError NewEvent(aclrtEvent* handle, Event event) {
  UF_CANN_TRY(RequirePointer(handle, "event"));
  const Machine machine;
  std::shared_ptr<Context> context;
  UF_CANN_TRY(machine.CurrentContext(context));
  event.device = context->device;
  Device& device = machine->devices[event.device];
  if (device.events >= TheChip().max_events) {
    return Refuse(cann::kOutOfEvents, "all {} events of the device are in use", TheChip().max_events);
  }
  *handle = NewHandle<aclrtEvent>(std::make_shared<Event>(std::move(event)));
  ++device.events;
  return cann::kSuccess;
}

aclError UseEventOnStream(const Machine& machine, aclrtEvent event_handle, aclrtStream stream_handle,
                          std::shared_ptr<Event>& event, std::shared_ptr<Stream>& stream) {
  UF_CANN_TRY(machine.UseStream(stream_handle, stream));
  UF_CANN_TRY(Require(event_handle, event));
  if (event->device == stream->device) return cann::kSuccess;
  return Violation(cann::kStreamOfOtherContext, "the event is of device {}, but the stream of device {}", event->device,
                   stream->device);
}

// What the host waits for when it waits for a stream or an event.
aclError ClockOfStream(const Machine& machine, aclrtStream handle, Clock& clock) {
  std::shared_ptr<Stream> stream;
  UF_CANN_TRY(machine.UseStream(handle, stream));
  if (stream->capture) return Invalidate(*stream->capture, cann::kStreamIsCaptured, "the stream cannot be awaited");
  clock = machine->schedule.QueueOf(stream->handle).clock;
  return cann::kSuccess;
}

aclError ClockOfEvent(const Machine& machine, aclrtEvent handle, Clock& clock) {
  std::shared_ptr<Context> context;
  std::shared_ptr<Event> event;
  UF_CANN_TRY(machine.CurrentContext(context));
  UF_CANN_TRY(Require(handle, event));
  if (machine->open_captures.contains(event->capture)) {
    return Invalidate(*event->capture, cann::kEventIsCaptured, "the event cannot be awaited");
  }
  if (event->capture) return Violation(cann::kEventIsCaptured, "the event was last recorded inside a capture");
  clock = event->clock;
  return cann::kSuccess;
}

using ClockOf = aclError(const Machine&, void*, Clock&);

// No task hangs here and emulated time means nothing, so a timeout never expires.
aclError Synchronize(ClockOf clock_of, void* handle, int32_t timeout) {
  if (timeout < -1) return Violation(cann::kRuntimeInvalidParameter, "the timeout is {}; -1 means none", timeout);
  Machine machine;
  Clock clock;
  UF_CANN_TRY(clock_of(machine, handle, clock));
  Count(&Counters::syncs);
  return machine.Complete(clock);
}

template <class State>
aclError Query(ClockOf clock_of, void* handle, State* state, State complete, State not_ready) {
  UF_CANN_TRY(RequirePointer(state, "status"));
  Machine machine;
  Clock clock;
  UF_CANN_TRY(clock_of(machine, handle, clock));
  bool is_complete = false;
  const aclError error = machine.Poll(clock, is_complete);
  *state = is_complete ? complete : not_ready;
  return error;
}

Schedule& ScheduleOf(const Machine& machine, const Stream& stream) {
  return stream.capture ? stream.capture->schedule : machine->schedule;
}

}  // namespace

extern "C" {

aclError aclrtCreateStream(aclrtStream* stream) {
  UF_CANN_TRY(RequirePointer(stream, "stream"));
  Machine machine;
  std::shared_ptr<Context> context;
  UF_CANN_TRY(machine.CurrentContext(context));
  return machine.NewStream(Machine::CurrentContextHandle(), *stream);
}

aclError aclrtCreateStreamWithConfig(aclrtStream* stream, uint32_t priority, uint32_t flag) {
  if (priority != 0 || (flag & ~(cann::kStreamFastLaunch | cann::kStreamFastSync)) != 0) {
    return Violation(cann::kInvalidParameter, "priority {} and flag {} must be 0 and at most 3", priority, flag);
  }
  return aclrtCreateStream(stream);
}

aclError aclrtDestroyStream(aclrtStream handle) {
  Machine machine;
  std::shared_ptr<Stream> stream;
  UF_CANN_TRY(machine.UseStream(handle, stream));
  if (stream->is_default) return Violation(cann::kInvalidParameter, "the default stream cannot be destroyed");
  if (stream->capture) return Invalidate(*stream->capture, cann::kStreamIsCaptured, "the stream cannot be destroyed");
  if (const auto& entries = machine->schedule.QueueOf(handle).entries; !entries.empty()) {
    return Violation(cann::kRuntimeInvalidParameter, "{} is still queued; synchronise first", entries.back().task.name);
  }
  machine.RemoveStream(handle);
  return cann::kSuccess;
}

aclError aclrtSetStreamFailureMode(aclrtStream handle, uint64_t mode) {
  const Machine machine;
  std::shared_ptr<Stream> stream;
  UF_CANN_TRY(machine.UseStream(handle, stream));
  if (stream->has_failure_mode || mode > cann::kStopOnFailure) {
    return Violation(cann::kRuntimeInvalidParameter, "a stream's failure mode is set once, to 0 or 1");
  }
  stream->has_failure_mode = true;
  machine->schedule.QueueOf(stream->handle).stops_on_failure = mode == cann::kStopOnFailure;
  return cann::kSuccess;
}

aclError aclrtSynchronizeStream(aclrtStream stream) { return Synchronize(ClockOfStream, stream, -1); }
aclError aclrtSynchronizeEvent(aclrtEvent event) { return Synchronize(ClockOfEvent, event, -1); }

aclError aclrtSynchronizeStreamWithTimeout(aclrtStream stream, int32_t timeout) {
  return Synchronize(ClockOfStream, stream, timeout);
}

aclError aclrtSynchronizeEventWithTimeout(aclrtEvent event, int32_t timeout) {
  return Synchronize(ClockOfEvent, event, timeout);
}

aclError aclrtStreamQuery(aclrtStream stream, aclrtStreamStatus* status) {
  return Query(ClockOfStream, stream, status, ACL_STREAM_STATUS_COMPLETE, ACL_STREAM_STATUS_NOT_READY);
}

aclError aclrtQueryEventStatus(aclrtEvent event, aclrtEventRecordedStatus* status) {
  return Query(ClockOfEvent, event, status, ACL_EVENT_RECORDED_STATUS_COMPLETE, ACL_EVENT_RECORDED_STATUS_NOT_READY);
}

aclError aclrtCreateEvent(aclrtEvent* event) { return NewEvent(event, {Event::Maker::kPlain, true}); }

aclError aclrtCreateEventWithFlag(aclrtEvent* event, uint32_t flag) {
  return NewEvent(event, {Event::Maker::kWithFlag, (flag & cann::kEventSync) != 0});
}

aclError aclrtCreateEventExWithFlag(aclrtEvent* event, uint32_t flag) {
  return NewEvent(event, {Event::Maker::kExWithFlag, (flag & cann::kEventSync) != 0});
}

aclError aclrtDestroyEvent(aclrtEvent handle) {
  const Machine machine;
  std::shared_ptr<Event> event;
  UF_CANN_TRY(Require(handle, event));
  --machine->devices[event->device].events;
  return Destroy<Event>(handle);
}

aclError aclrtRecordEvent(aclrtEvent event_handle, aclrtStream stream_handle) {
  const Machine machine;
  std::shared_ptr<Event> event;
  std::shared_ptr<Stream> stream;
  UF_CANN_TRY(UseEventOnStream(machine, event_handle, stream_handle, event, stream));
  if (event->NeedsReset() && event->is_recorded) {
    return Violation(cann::kRuntimeInvalidParameter, "this kind of event must be reset before it is recorded again");
  }
  event->is_recorded = true;
  event->clock = ScheduleOf(machine, *stream).QueueOf(stream->handle).clock;
  event->capture = stream->capture;
  return cann::kSuccess;
}

aclError aclrtResetEvent(aclrtEvent event_handle, aclrtStream stream_handle) {
  const Machine machine;
  std::shared_ptr<Event> event;
  std::shared_ptr<Stream> stream;
  UF_CANN_TRY(UseEventOnStream(machine, event_handle, stream_handle, event, stream));
  if (!event->NeedsReset()) {
    return Violation(cann::kFeatureUnsupported, "only an event from aclrtCreateEventWithFlag with flag 1 can be reset");
  }
  event->is_recorded = false;
  return cann::kSuccess;
}

aclError aclrtStreamWaitEvent(aclrtStream stream_handle, aclrtEvent event_handle) {
  const Machine machine;
  std::shared_ptr<Event> event;
  std::shared_ptr<Stream> stream;
  UF_CANN_TRY(UseEventOnStream(machine, event_handle, stream_handle, event, stream));
  if (!event->can_be_awaited) return Violation(cann::kRuntimeInvalidParameter, "the event was made without flag 1");
  if (!event->is_recorded) {
    if (event->maker == Event::Maker::kExWithFlag) return cann::kSuccess;
    return Violation(cann::kRuntimeInvalidParameter, "the event is not recorded, so the stream could wait for ever");
  }
  if (!stream->capture && machine->open_captures.contains(event->capture)) stream->capture = event->capture;
  if (stream->capture != event->capture) {
    constexpr char kReason[] = "a wait cannot cross the boundary of the captured work";
    return stream->capture ? Invalidate(*stream->capture, cann::kBadCaptureDependency, kReason)
                           : Violation(cann::kBadCaptureDependency, "{}", kReason);
  }
  ScheduleOf(machine, *stream).Wait(stream->handle, event->clock);
  return cann::kSuccess;
}

}  // extern "C"

const bool kExported = AddExports({
    UF_EMU_EXPORT(aclrtCreateStream),
    UF_EMU_EXPORT(aclrtCreateStreamWithConfig),
    UF_EMU_EXPORT_AS(aclrtDestroyStream, kDoesItsWork),
    UF_EMU_EXPORT(aclrtSetStreamFailureMode),
    UF_EMU_EXPORT_AS(aclrtSynchronizeStream, kDoesItsWork),
    UF_EMU_EXPORT_AS(aclrtSynchronizeStreamWithTimeout, kDoesItsWork),
    UF_EMU_EXPORT_AS(aclrtSynchronizeEvent, kDoesItsWork),
    UF_EMU_EXPORT_AS(aclrtSynchronizeEventWithTimeout, kDoesItsWork),
    UF_EMU_EXPORT(aclrtStreamQuery),
    UF_EMU_EXPORT(aclrtQueryEventStatus),
    UF_EMU_EXPORT(aclrtCreateEvent),
    UF_EMU_EXPORT(aclrtCreateEventWithFlag),
    UF_EMU_EXPORT(aclrtCreateEventExWithFlag),
    UF_EMU_EXPORT_AS(aclrtDestroyEvent, kDoesItsWork),
    UF_EMU_EXPORT(aclrtRecordEvent),
    UF_EMU_EXPORT(aclrtResetEvent),
    UF_EMU_EXPORT(aclrtStreamWaitEvent),
});

}  // namespace upflow::emulator
