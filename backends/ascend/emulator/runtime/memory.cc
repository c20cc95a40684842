// Allocation, copies and fills.

#include <sys/mman.h>

#include <algorithm>
#include <cstdlib>
#include <cstring>

#include "backends/ascend/cann/runtime.h"
#include "backends/ascend/emulator/chip.h"
#include "backends/ascend/emulator/handles.h"
#include "backends/ascend/emulator/monitor.h"
#include "backends/ascend/emulator/runtime/machine.h"

namespace upflow::emulator {
namespace {

constexpr size_t kAlignment = 64;

bool IsAligned(const void* address) { return reinterpret_cast<uintptr_t>(address) % kAlignment == 0; }

aclError Allocate(void** address, size_t size, bool pinned) {
  UF_CANN_TRY(RequirePointer(address, "the pointer to fill"));
  if (size == 0) return Violation(cann::kInvalidParameter, "the size is 0");
  const Machine machine;
  std::shared_ptr<Context> context;
  UF_CANN_TRY(machine.CurrentContext(context));
  uint64_t& used = machine->devices[context->device].used_bytes;
  const uint64_t capacity = DeviceMemoryBytes();
  if (!pinned && (size > capacity || used + PaddedSize(size) > capacity)) {
    return Refuse(cann::kDeviceOutOfMemory, "{} bytes were asked for, and {} of {} are in use", size, used, capacity);
  }
  const auto allocation =
      std::make_shared<Allocation>(pinned ? kPinned : context->device, pinned ? size : PaddedSize(size));
  if (allocation->address == nullptr) return Refuse(cann::kAllocationFailed, "the host cannot spare {} bytes", size);
  machine->allocations.emplace(allocation->address, allocation);
  if (!pinned) used += allocation->size;
  Count(pinned ? &Counters::pinned_allocations : &Counters::device_allocations);
  Count(pinned ? &Counters::live_pinned_bytes : &Counters::live_device_bytes, allocation->size);
  *address = allocation->address;
  return cann::kSuccess;
}

aclError Free(void* address, bool pinned) {
  const Machine machine;
  std::shared_ptr<Context> context;
  UF_CANN_TRY(machine.CurrentContext(context));
  const auto allocation = machine.AllocationAt(address);
  if (!allocation || allocation->address != address || (allocation->device == kPinned) != pinned) {
    return Violation(cann::kRuntimeInvalidParameter, "{} does not start a live allocation of this kind", address);
  }
  if (const Task* user = machine->schedule.FindUser(*allocation)) {
    return Violation(cann::kRuntimeInvalidParameter, "{} is queued and uses this memory; synchronise first",
                     user->name);
  }
  if (allocation->captures > 0) {
    return Violation(cann::kRuntimeInvalidParameter, "a capture uses this memory; call aclmdlRIDestroy first");
  }
  if (!pinned) machine->devices[allocation->device].used_bytes -= allocation->size;
  Count(pinned ? &Counters::live_pinned_bytes : &Counters::live_device_bytes, -static_cast<int64_t>(allocation->size));
  machine->allocations.erase(allocation->address);
  return cann::kSuccess;
}

aclError CheckCount(size_t count, size_t capacity) {
  if (count > capacity) return Violation(cann::kInvalidParameter, "count {} exceeds the capacity {}", count, capacity);
  if (count == 0 && CannMajorVersion() < 9) return Violation(cann::kInvalidParameter, "CANN 8 may refuse a count of 0");
  return cann::kSuccess;
}

// A call that runs at once is ordered after no stream.
aclError CheckImmediate(const Machine& machine, std::initializer_list<Access> accesses) {
  for (const auto& capture : machine->open_captures) {
    const bool is_own = capture->thread == std::this_thread::get_id();
    if (capture->mode == ACL_MODEL_RI_CAPTURE_MODE_GLOBAL ||
        (is_own && capture->mode == ACL_MODEL_RI_CAPTURE_MODE_THREAD_LOCAL)) {
      return Invalidate(*capture, cann::kForbiddenByCaptureMode, "a synchronous copy or fill is forbidden");
    }
  }
  for (const Access& access : accesses) {
    if (const Task* task = machine->schedule.FindConflict(access, {})) {
      return Violation(cann::kRuntimeInvalidParameter, "it waits for no stream, and so races with queued {}",
                       task->name);
    }
  }
  return cann::kSuccess;
}

struct Copy {
  Access to;
  Access from;
  aclrtMemcpyKind kind;

  Fault operator()() const {
    std::memcpy(to.data, from.data, to.size);
    if (kind == ACL_MEMCPY_HOST_TO_DEVICE) Count(&Counters::bytes_to_device, to.size);
    if (kind == ACL_MEMCPY_DEVICE_TO_HOST) Count(&Counters::bytes_to_host, to.size);
    if (kind == ACL_MEMCPY_DEVICE_TO_DEVICE) Count(&Counters::bytes_on_device, to.size);
    return {};
  }
};

aclError PlanCopy(const Machine& machine, int device, void* to, const void* from, size_t count, bool allow_pageable,
                  Copy& copy) {
  if (copy.kind < ACL_MEMCPY_HOST_TO_HOST || copy.kind > ACL_MEMCPY_DEVICE_TO_DEVICE) {
    return Violation(cann::kInvalidParameter, "the kind of copy is {}", static_cast<int>(copy.kind));
  }
  const auto locate = [&](const char* what, const void* address, aclrtMemcpyKind device_kind, Access& access) {
    access.size = count;
    const bool on_device = copy.kind == device_kind || copy.kind == ACL_MEMCPY_DEVICE_TO_DEVICE;
    if (on_device || !allow_pageable || machine.AllocationAt(address)) {
      return machine.Locate(what, address, on_device ? device : kPinned, access);
    }
    access.data = static_cast<std::byte*>(const_cast<void*>(address));
    return RequirePointer(address, what);
  };
  copy.to.writes = true;
  UF_CANN_TRY(locate("the destination", to, ACL_MEMCPY_HOST_TO_DEVICE, copy.to));
  UF_CANN_TRY(locate("the source", from, ACL_MEMCPY_DEVICE_TO_HOST, copy.from));
  if (copy.to.ConflictsWith(copy.from)) return Violation(cann::kInvalidParameter, "source and destination overlap");
  return cann::kSuccess;
}

aclError LocateFill(const Machine& machine, int device, void* address, Access& access) {
  const auto allocation = machine.AllocationAt(address);
  const bool is_pinned = allocation && allocation->device == kPinned;
  return machine.Locate("the destination", address, is_pinned ? kPinned : device, access);
}

}  // namespace

// Device addresses are 64 bytes past a page boundary, since CANN promises no more.
Allocation::Allocation(int device, size_t size) : device(device), size(size), bytes(nullptr), address(nullptr) {
  void* storage = nullptr;
  if (posix_memalign(&storage, kAlignment, size) != 0) return;
  bytes = static_cast<std::byte*>(storage);
  FillWithGarbage(bytes, size);
  if (device == kPinned) {
    address = bytes;
    return;
  }
  void* mapping = mmap(nullptr, kAlignment + size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
  if (mapping != MAP_FAILED) address = static_cast<std::byte*>(mapping) + kAlignment;
}

Allocation::~Allocation() {
  if (device != kPinned && address != nullptr) munmap(address - kAlignment, kAlignment + size);
  std::free(bytes);
}

extern "C" {

aclError aclrtMalloc(void** address, size_t size, aclrtMemMallocPolicy /*policy*/) {
  return Allocate(address, size, /*pinned=*/false);
}

aclError aclrtMallocHost(void** address, size_t size) { return Allocate(address, size, /*pinned=*/true); }
aclError aclrtFree(void* address) { return Free(address, /*pinned=*/false); }
aclError aclrtFreeHost(void* address) { return Free(address, /*pinned=*/true); }

aclError aclrtGetMemInfo(aclrtMemAttr /*attribute*/, size_t* free, size_t* total) {
  UF_CANN_TRY(RequirePointer(free, "free"));
  UF_CANN_TRY(RequirePointer(total, "total"));
  const Machine machine;
  std::shared_ptr<Context> context;
  UF_CANN_TRY(machine.CurrentContext(context));
  *total = DeviceMemoryBytes();
  *free = *total - std::min<size_t>(*total, machine->devices[context->device].used_bytes);
  return cann::kSuccess;
}

aclError aclrtMemcpy(void* to, size_t capacity, const void* from, size_t count, aclrtMemcpyKind kind) {
  UF_CANN_TRY(CheckCount(count, capacity));
  if (count == 0) return cann::kSuccess;
  const Machine machine;
  std::shared_ptr<Context> context;
  UF_CANN_TRY(machine.CurrentContext(context));
  Copy copy{.kind = kind};
  UF_CANN_TRY(PlanCopy(machine, context->device, to, from, count, /*allow_pageable=*/true, copy));
  UF_CANN_TRY(CheckImmediate(machine, {copy.to, copy.from}));
  return copy().code;
}

aclError aclrtMemcpyAsync(void* to, size_t capacity, const void* from, size_t count, aclrtMemcpyKind kind,
                          aclrtStream handle) {
  UF_CANN_TRY(CheckCount(count, capacity));
  if (count == 0) return cann::kSuccess;
  if (kind == ACL_MEMCPY_HOST_TO_HOST) return Violation(cann::kFeatureUnsupported, "a stream cannot copy host to host");
  Machine machine;
  std::shared_ptr<Stream> stream;
  UF_CANN_TRY(machine.UseStream(handle, stream));
  Copy copy{.kind = kind};
  UF_CANN_TRY(PlanCopy(machine, stream->device, to, from, count, /*allow_pageable=*/false, copy));
  if (!IsAligned(to) || !IsAligned(from)) {
    return Violation(cann::kUnalignedAddress, "{} and {} must both be 64-byte aligned", to, from);
  }
  return machine.Submit(*stream, {"aclrtMemcpyAsync", {copy.to, copy.from}, copy});
}

aclError aclrtMemset(void* address, size_t capacity, int32_t value, size_t count) {
  UF_CANN_TRY(CheckCount(count, capacity));
  if (count == 0) return cann::kSuccess;
  const Machine machine;
  std::shared_ptr<Context> context;
  UF_CANN_TRY(machine.CurrentContext(context));
  Access access{.size = count, .writes = true};
  UF_CANN_TRY(LocateFill(machine, context->device, address, access));
  UF_CANN_TRY(CheckImmediate(machine, {access}));
  std::memset(access.data, value, count);
  return cann::kSuccess;
}

aclError aclrtMemsetAsync(void* address, size_t capacity, int32_t value, size_t count, aclrtStream handle) {
  UF_CANN_TRY(CheckCount(count, capacity));
  if (count == 0) return cann::kSuccess;
  Machine machine;
  std::shared_ptr<Stream> stream;
  UF_CANN_TRY(machine.UseStream(handle, stream));
  Access access{.size = count, .writes = true};
  UF_CANN_TRY(LocateFill(machine, stream->device, address, access));
  const auto fill = [access, value] {
    std::memset(access.data, value, access.size);
    return Fault{};
  };
  return machine.Submit(*stream, {"aclrtMemsetAsync", {access}, fill});
}

}  // extern "C"

const bool kExported = AddExports({
    UF_EMU_EXPORT(aclrtMalloc),
    UF_EMU_EXPORT(aclrtMallocHost),
    UF_EMU_EXPORT_AS(aclrtFree, kDoesItsWork),
    UF_EMU_EXPORT_AS(aclrtFreeHost, kDoesItsWork),
    UF_EMU_EXPORT(aclrtGetMemInfo),
    UF_EMU_EXPORT(aclrtMemcpy),
    UF_EMU_EXPORT(aclrtMemcpyAsync),
    UF_EMU_EXPORT(aclrtMemset),
    UF_EMU_EXPORT(aclrtMemsetAsync),
});

}  // namespace upflow::emulator
