#pragma once

#include <cstddef>
#include <cstdint>
#include <map>
#include <memory>
#include <mutex>

#include "backends/ascend/runtime/context.h"

namespace upflow::ascend {

// The device memory that the runtime has asked for. CANN forbids freeing what a capture refers to, even a capture that
// will never be replayed, so captures share in its ownership. Any thread may call it.
class Allocations {
 public:
  explicit Allocations(const Context& context) : context_(context) {}

  Result<void*> Allocate(size_t size);
  void Deallocate(void* data);
  // Keeps the allocation around `address` alive. Null if the memory is somebody else's.
  std::shared_ptr<void> Retain(const void* address) const;

 private:
  struct Block {
    std::shared_ptr<void> memory;
    size_t size;
  };

  const Context& context_;
  mutable std::mutex mutex_;
  std::map<uintptr_t, Block, std::greater<>> blocks_;
};

}  // namespace upflow::ascend
