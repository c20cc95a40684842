#include "backends/ascend/runtime/allocations.h"

namespace upflow::ascend {

Result<void*> Allocations::Allocate(size_t size) {
  UF_ASSIGN_OR_RETURN(Buffer buffer, context_.AllocateDevice(size));
  void* data = buffer.get();
  const std::lock_guard lock(mutex_);
  blocks_[reinterpret_cast<uintptr_t>(data)] = {.memory = std::move(buffer), .size = size};
  return data;
}

void Allocations::Deallocate(void* data) {
  const std::lock_guard lock(mutex_);
  blocks_.erase(reinterpret_cast<uintptr_t>(data));
}

std::shared_ptr<void> Allocations::Retain(const void* address) const {
  const auto position = reinterpret_cast<uintptr_t>(address);
  const std::lock_guard lock(mutex_);
  const auto below = blocks_.lower_bound(position);
  return below != blocks_.end() && position - below->first < below->second.size ? below->second.memory : nullptr;
}

}  // namespace upflow::ascend
