#include "backends/ascend/emulator/runtime/machine.h"

#include <cstring>

#include "backends/ascend/emulator/chip.h"
#include "backends/ascend/emulator/handles.h"
#include "backends/ascend/emulator/monitor.h"

namespace upflow::emulator {
namespace {

MachineState& TheState() {
  static MachineState& state = *new MachineState;
  return state;
}

Fault RunGuarded(const Task& task) {
  try {
    return task.run();
  } catch (...) {
    return {cann::kInternalError, StatusOfCurrentException().message()};
  }
}

}  // namespace

Machine::Machine() : state_(TheState()), lock_(state_.mutex) {}

aclrtContext& Machine::CurrentContextHandle() {
  thread_local aclrtContext context = nullptr;
  return context;
}

aclError Machine::CurrentContext(std::shared_ptr<Context>& context) const {
  context = Find<Context>(CurrentContextHandle());
  if (context) return cann::kSuccess;
  return Violation(cann::kNoContext, "this thread has no current context; call aclrtSetCurrentContext first");
}

aclError Machine::UseStream(aclrtStream handle, std::shared_ptr<Stream>& stream) const {
  std::shared_ptr<Context> context;
  UF_CANN_TRY(CurrentContext(context));
  UF_CANN_TRY(Require(handle != nullptr ? handle : context->default_stream, stream));
  if (stream->context != CurrentContextHandle()) {
    return Violation(cann::kStreamOfOtherContext, "the stream belongs to a context other than the current one");
  }
  for (const auto& capture : state_.open_captures) {
    if (stream->is_default && capture->thread == std::this_thread::get_id()) {
      return Invalidate(*capture, cann::kForbiddenByCaptureMode, "the default stream cannot be used");
    }
  }
  return cann::kSuccess;
}

aclError Machine::NewStream(aclrtContext context, aclrtStream& handle) {
  const auto owner = Find<Context>(context);
  Device& device = state_.devices[owner->device];
  if (device.streams >= TheChip().max_streams) {
    return Refuse(cann::kOutOfStreams, "all {} streams of the device are in use", TheChip().max_streams);
  }
  const auto stream = std::make_shared<Stream>(
      Stream{.context = context, .device = owner->device, .is_default = owner->streams.empty()});
  handle = stream->handle = NewHandle<aclrtStream>(stream);
  owner->streams.insert(handle);
  ++device.streams;
  return cann::kSuccess;
}

void Machine::RemoveStream(aclrtStream handle) {
  const auto stream = Find<Stream>(handle);
  Find<Context>(stream->context)->streams.erase(handle);
  --state_.devices[stream->device].streams;
  state_.schedule.Remove(handle);
  RemoveHandle(handle);
}

std::shared_ptr<Allocation> Machine::AllocationAt(const void* address) const {
  const auto* byte = static_cast<const std::byte*>(address);
  auto next = state_.allocations.upper_bound(byte);
  if (next == state_.allocations.begin()) return nullptr;
  const std::shared_ptr<Allocation>& allocation = (--next)->second;
  return byte < allocation->address + allocation->size ? allocation : nullptr;
}

aclError Machine::Locate(const char* what, const void* address, int device, Access& access) const {
  access.allocation = AllocationAt(address);
  if (!access.allocation || access.allocation->device != device) {
    const std::string wanted = device == kPinned ? "pinned host memory" : fmt::format("memory of device {}", device);
    return Violation(cann::kRuntimeInvalidParameter, "{} at {} is not live {}", what, address, wanted);
  }
  const size_t offset = static_cast<const std::byte*>(address) - access.allocation->address;
  if (access.size > access.allocation->size - offset) {
    return Violation(cann::kRuntimeInvalidParameter, "{} spans {} bytes, but its allocation ends after {}", what,
                     access.size, access.allocation->size - offset);
  }
  access.data = access.allocation->bytes + offset;
  return cann::kSuccess;
}

aclError Machine::Submit(const Stream& stream, Task task) {
  if (stream.updates) {
    stream.updates->push_back(std::move(task));
    return cann::kSuccess;
  }
  Capture* capture = stream.capture.get();
  if (capture != nullptr && capture->status == ACL_MODEL_RI_CAPTURE_STATUS_INVALIDATED) {
    return Refuse(cann::kCaptureInvalidated, "an earlier error spoiled the capture");
  }
  Schedule& schedule = capture != nullptr ? capture->schedule : state_.schedule;
  const Clock& seen = schedule.QueueOf(stream.handle).clock;
  for (const Access& access : task.accesses) {
    if (const Task* other = schedule.FindConflict(access, seen)) {
      return Violation(cann::kRuntimeInvalidParameter,
                       "races with {} on another stream: they share bytes, one writes, and no event orders them",
                       other->name);
    }
  }
  if (capture != nullptr) {
    constexpr int64_t kTasksPerStream = 2048;
    if (std::ssize(capture->tasks) == capture->streams * kTasksPerStream) {
      int64_t& in_use = state_.devices[capture->device].streams;
      if (in_use >= TheChip().max_streams) {
        capture->status = ACL_MODEL_RI_CAPTURE_STATUS_INVALIDATED;
        return Refuse(cann::kOutOfStreams, "a long capture needs another stream");
      }
      ++in_use;
      ++capture->streams;
    }
    for (const Access& access : task.accesses) ++access.allocation->captures;
    capture->tasks.push_back(task);
  }
  schedule.Submit(stream.handle, std::move(task));
  return cann::kSuccess;
}

bool Machine::RunOneTask() {
  const std::vector<Schedule::Queue*> runnable = state_.schedule.Runnable();
  if (runnable.empty()) return false;
  Schedule::Queue& queue = *runnable[NextRandom() % runnable.size()];
  Schedule::Entry& entry = queue.entries[queue.executed - queue.retired];
  if (queue.stopped_by.code != cann::kSuccess) {
    entry.fault = queue.stopped_by;
  } else {
    queue.running = true;
    lock_.unlock();
    Fault fault = RunGuarded(entry.task);
    lock_.lock();
    queue.running = false;
    if (queue.stops_on_failure) queue.stopped_by = fault;
    entry.fault = std::move(fault);
  }
  ++queue.executed;
  state_.task_finished.notify_all();
  return true;
}

aclError Machine::Complete(const Clock& clock) {
  while (!state_.schedule.Reached(clock)) {
    if (!RunOneTask()) state_.task_finished.wait(lock_);
  }
  const Fault fault = state_.schedule.Retire(clock);
  return fault.code == cann::kSuccess ? cann::kSuccess : Refuse(fault.code, "{}", fault.text);
}

aclError Machine::Poll(const Clock& clock, bool& complete) {
  complete = state_.schedule.Reached(clock);
  if (complete) return Complete(clock);
  RunOneTask();
  return cann::kSuccess;
}

aclError Invalidate(Capture& capture, aclError code, const char* reason) {
  capture.status = ACL_MODEL_RI_CAPTURE_STATUS_INVALIDATED;
  return Violation(code, "{} during a capture", reason);
}

void FillWithGarbage(std::byte* data, size_t size) { std::memset(data, 0xFF, size); }

}  // namespace upflow::emulator
