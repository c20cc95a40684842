#include "backends/ascend/runtime/context.h"

#include <unistd.h>

#include <map>
#include <mutex>

namespace upflow::ascend {
namespace {

// Null if the thread has none, which CANN counts as an error.
Result<aclrtContext> CurrentContext(const Cann& cann) {
  aclrtContext current = nullptr;
  const aclError code = cann.aclrtGetCurrentContext.raw()(&current);
  const Status status = cann.libraries.Check("aclrtGetCurrentContext", code);
  if (status.ok()) return current;
  if (code == cann::kNoContext) return nullptr;
  return status;
}

// CANN's threads and its connection to the driver stay in the process that initialised it.
Status CheckNotForked(const Libraries& libraries) {
  static std::mutex mutex;
  static std::map<std::string, pid_t> first_users;
  const std::scoped_lock lock(mutex);
  if (first_users.try_emplace(libraries.folder(), getpid()).first->second == getpid()) return Ok();
  return Unsupported(
      "CANN was in use before fork(), and does not work in the child; open Ascend devices only after forking, or start "
      "workers with spawn");
}

Status Initialize(const Cann& cann) {
  UF_RETURN_IF_ERROR(CheckNotForked(cann.libraries));
  if (cann.aclInit.raw() == nullptr) return cann.libraries.Missing("aclInit");
  if (cann.aclrtGetCurrentContext.raw() == nullptr) return cann.libraries.Missing("aclrtGetCurrentContext");
  const aclError code = cann.aclInit.raw()(nullptr);
  const Status status = cann.libraries.Check("aclInit", code);
  return code == cann::kRepeatedInitialize ? Ok() : status;
}

}  // namespace

Context::Scope::Scope(const Context& context) : cann_(context.cann_) {
  const Result<aclrtContext> current = CurrentContext(cann_);
  status_ = current.status();
  if (current.ok() && *current == context.handle_) return;
  if (current.ok()) previous_ = *current;
  if (const Status entered = cann_.aclrtSetCurrentContext(context.handle_); !entered.ok()) status_ = entered;
}

Context::Scope::~Scope() {
  if (previous_ != nullptr) cann_.libraries.Warn(cann_.aclrtSetCurrentContext(previous_));
}

Result<std::unique_ptr<Context>> Context::Open(Libraries libraries, int32_t device_index, const ufb_budget& budget) {
  auto context = std::make_unique<Context>(std::move(libraries), budget);
  const Cann& cann = context->cann_;
  UF_RETURN_IF_ERROR(Initialize(cann));
  uint32_t count = 0;
  UF_RETURN_IF_ERROR(cann.aclrtGetDeviceCount(&count));
  if (static_cast<uint32_t>(device_index) >= count) {
    return NotFound("there is no Ascend device {}: CANN sees {}. Check npu-smi and ASCEND_RT_VISIBLE_DEVICES",
                    device_index, count);
  }
  UF_ASSIGN_OR_RETURN(aclrtContext previous, CurrentContext(cann));
  UF_RETURN_IF_ERROR(cann.aclrtCreateContext(&context->handle_, device_index));
  if (previous != nullptr) UF_RETURN_IF_ERROR(cann.aclrtSetCurrentContext(previous));
  return context;
}

Context::~Context() {
  if (handle_ != nullptr) Destroy(handle_, cann_.aclrtDestroyContext);
}

Owned<void> Context::Own(void* handle, const Function<aclError(void*)>& destroy) const {
  return {handle, [this, &destroy](void* doomed) { Destroy(doomed, destroy); }};
}

void Context::Destroy(void* handle, const Function<aclError(void*)>& destroy) const {
  const Scope scope(*this);
  cann_.libraries.Warn(scope.status());
  cann_.libraries.Warn(destroy(handle));
}

Result<Buffer> Context::AllocateDevice(size_t size) const {
  void* data = nullptr;
  UF_RETURN_IF_ERROR(Inside([&] {
                       return cann_.aclrtMalloc(&data, size, ACL_MEM_MALLOC_HUGE_FIRST);
                     }).In("allocating {} bytes on the device", size));
  return Own(data, cann_.aclrtFree);
}

Result<Buffer> Context::AllocateScratch(size_t size) const {
  if (const char* reason = budget_.charge(budget_.context, size)) return OutOfMemory("its scratch memory: {}", reason);
  Result<Buffer> buffer = AllocateDevice(size);
  if (!buffer.ok()) {
    budget_.refund(budget_.context, size);
    return buffer;
  }
  return Buffer(buffer->release(), [this, size](void* data) {
    Destroy(data, cann_.aclrtFree);
    budget_.refund(budget_.context, size);
  });
}

Result<Buffer> Context::AllocatePinned(size_t size) const {
  void* data = nullptr;
  UF_RETURN_IF_ERROR(Inside([&] { return cann_.aclrtMallocHost(&data, size); }).In("pinning {} bytes", size));
  return Own(data, cann_.aclrtFreeHost);
}

}  // namespace upflow::ascend
