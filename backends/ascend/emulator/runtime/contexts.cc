// Initialisation, devices and contexts.

#include <string_view>

#include "backends/ascend/cann/runtime.h"
#include "backends/ascend/emulator/chip.h"
#include "backends/ascend/emulator/handles.h"
#include "backends/ascend/emulator/monitor.h"
#include "backends/ascend/emulator/runtime/machine.h"

namespace upflow::emulator {
namespace {

aclError CheckDevice(const Machine& machine, int32_t device) {
  if (machine->init_references == 0) return Violation(cann::kNotInitialized, "aclInit has not been called");
  if (device >= 0 && device < kDeviceCount) return cann::kSuccess;
  return Refuse(cann::kInvalidDevice, "device {} does not exist; the ids are 0 to {}", device, kDeviceCount - 1);
}

aclError NewContext(Machine& machine, int32_t device, aclrtContext& handle) {
  const auto context = std::make_shared<Context>(Context{.device = device});
  auto* created = NewHandle<aclrtContext>(context);
  if (const aclError error = machine.NewStream(created, context->default_stream); error != cann::kSuccess) {
    RemoveHandle(created);
    return error;
  }
  handle = created;
  return cann::kSuccess;
}

aclError RemoveContext(Machine& machine, aclrtContext handle) {
  const auto context = Find<Context>(handle);
  for (aclrtStream stream : context->streams) {
    if (!machine->schedule.QueueOf(stream).entries.empty() || Find<Stream>(stream)->capture) {
      return Violation(cann::kRuntimeInvalidParameter, "a stream of the context has unsynchronised work");
    }
  }
  while (!context->streams.empty()) machine.RemoveStream(*context->streams.begin());
  RemoveHandle(handle);
  return cann::kSuccess;
}

// Ends the default contexts of every user in the process.
aclError Finalize(Machine& machine) {
  if (machine->init_references == 0) return Violation(cann::kRepeatedFinalize, "ACL is not initialised");
  for (Device& device : machine->devices) {
    if (device.references > 0) UF_CANN_TRY(RemoveContext(machine, device.default_context));
    device.references = 0;
  }
  machine->init_references = 0;
  machine->was_finalized = true;
  return cann::kSuccess;
}

}  // namespace

extern "C" {

aclError aclInit(const char* /*config_path*/) {
  const Machine machine;
  if (machine->was_finalized && CannMajorVersion() < 9) {
    return Violation(cann::kRepeatedFinalize, "CANN 8 cannot be initialised again after aclFinalize");
  }
  if (machine->init_references++ == 0) return cann::kSuccess;
  return Refuse(cann::kRepeatedInitialize, "ACL is already initialised");
}

aclError aclFinalize() {
  Machine machine;
  return Finalize(machine);
}

aclError aclFinalizeReference(uint64_t* references) {
  Machine machine;
  if (machine->init_references > 1) {
    --machine->init_references;
  } else {
    UF_CANN_TRY(Finalize(machine));
  }
  if (references != nullptr) *references = machine->init_references;
  return cann::kSuccess;
}

aclError aclrtGetVersion(int32_t* major, int32_t* minor, int32_t* patch) {
  for (const int32_t* part : {major, minor, patch}) UF_CANN_TRY(RequirePointer(part, "a part of the version"));
  *major = 1;  // The version of the ACL interface, which says little about the release.
  *minor = CannMajorVersion();
  *patch = 0;
  return cann::kSuccess;
}

aclError aclsysGetVersionNum(char* package, int32_t* version) {
  UF_CANN_TRY(RequirePointer(package, "pkgName"));
  UF_CANN_TRY(RequirePointer(version, "versionNum"));
  if (const std::string_view name = package; name != "runtime" && name != "driver") {
    return Refuse(cann::kInvalidParameter, "no package is called {}", name);
  }
  *version = CannMajorVersion() * 10'000'000 + 100'000;
  return cann::kSuccess;
}

const char* aclrtGetSocName() { return TheChip().soc_name; }

aclError aclrtGetRunMode(aclrtRunMode* mode) {
  UF_CANN_TRY(RequirePointer(mode, "runMode"));
  *mode = ACL_HOST;
  return cann::kSuccess;
}

aclError aclrtGetDeviceCount(uint32_t* count) {
  UF_CANN_TRY(RequirePointer(count, "count"));
  *count = kDeviceCount;
  return cann::kSuccess;
}

aclError aclrtSetDevice(int32_t id) {
  Machine machine;
  UF_CANN_TRY(CheckDevice(machine, id));
  Device& device = machine->devices[id];
  if (device.references == 0) UF_CANN_TRY(NewContext(machine, id, device.default_context));
  ++device.references;
  Machine::CurrentContextHandle() = device.default_context;
  return cann::kSuccess;
}

aclError aclrtResetDevice(int32_t id) {
  Machine machine;
  UF_CANN_TRY(CheckDevice(machine, id));
  Device& device = machine->devices[id];
  if (device.references == 0) return Violation(cann::kNoContext, "device {} is reset more often than it was set", id);
  if (device.references == 1) UF_CANN_TRY(RemoveContext(machine, device.default_context));
  --device.references;
  return cann::kSuccess;
}

aclError aclrtGetCurrentContext(aclrtContext* context) {
  UF_CANN_TRY(RequirePointer(context, "context"));
  if (!Find<Context>(Machine::CurrentContextHandle())) return Refuse(cann::kNoContext, "this thread has no context");
  *context = Machine::CurrentContextHandle();
  return cann::kSuccess;
}

aclError aclrtGetDevice(int32_t* id) {
  UF_CANN_TRY(RequirePointer(id, "deviceId"));
  const auto context = Find<Context>(Machine::CurrentContextHandle());
  if (!context) return Refuse(cann::kNoContext, "this thread has no context");
  *id = context->device;
  return cann::kSuccess;
}

aclError aclrtSetCurrentContext(aclrtContext handle) {
  std::shared_ptr<Context> context;
  UF_CANN_TRY(Require(handle, context, cann::kNoContext));
  Machine::CurrentContextHandle() = handle;
  return cann::kSuccess;
}

aclError aclrtCreateContext(aclrtContext* context, int32_t id) {
  UF_CANN_TRY(RequirePointer(context, "context"));
  Machine machine;
  UF_CANN_TRY(CheckDevice(machine, id));
  UF_CANN_TRY(NewContext(machine, id, *context));
  Machine::CurrentContextHandle() = *context;
  return cann::kSuccess;
}

aclError aclrtDestroyContext(aclrtContext handle) {
  Machine machine;
  std::shared_ptr<Context> context;
  UF_CANN_TRY(Require(handle, context, cann::kNoContext));
  if (handle == machine->devices[context->device].default_context) {
    return Violation(cann::kRuntimeInvalidParameter, "a default context ends with aclrtResetDevice");
  }
  if (context->streams.size() > 1) {
    return Violation(cann::kRuntimeInvalidParameter, "destroy the context's streams first");
  }
  return RemoveContext(machine, handle);
}

aclError aclrtSynchronizeDevice() {
  Machine machine;
  std::shared_ptr<Context> context;
  UF_CANN_TRY(machine.CurrentContext(context));
  Clock clock;
  for (aclrtStream handle : context->streams) {
    if (const auto capture = Find<Stream>(handle)->capture) {
      return Invalidate(*capture, cann::kStreamIsCaptured, "the device cannot be synchronised");
    }
    Merge(clock, machine->schedule.QueueOf(handle).clock);
  }
  Count(&Counters::syncs);
  return machine.Complete(clock);
}

}  // extern "C"

const bool kExported = AddExports({
    UF_EMU_EXPORT(aclInit),
    UF_EMU_EXPORT_AS(aclFinalize, kDoesItsWork),
    UF_EMU_EXPORT_AS(aclFinalizeReference, kDoesItsWork),
    UF_EMU_EXPORT(aclrtGetVersion),
    UF_EMU_EXPORT(aclsysGetVersionNum),
    UF_EMU_EXPORT(aclrtGetSocName),
    UF_EMU_EXPORT(aclrtGetRunMode),
    UF_EMU_EXPORT(aclrtGetDeviceCount),
    UF_EMU_EXPORT(aclrtSetDevice),
    UF_EMU_EXPORT_AS(aclrtResetDevice, kDoesItsWork),
    UF_EMU_EXPORT(aclrtGetCurrentContext),
    UF_EMU_EXPORT(aclrtGetDevice),
    UF_EMU_EXPORT_AS(aclrtSetCurrentContext, kDoesItsWork),  // Nothing could be released without it.
    UF_EMU_EXPORT(aclrtCreateContext),
    UF_EMU_EXPORT_AS(aclrtDestroyContext, kDoesItsWork),
    UF_EMU_EXPORT_AS(aclrtSynchronizeDevice, kDoesItsWork),
});

}  // namespace upflow::emulator
