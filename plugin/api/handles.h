#pragma once

// What the opaque handles are. Each shares the scheduler's object, so handles can be released in any order.

#include <atomic>
#include <memory>
#include <span>
#include <vector>

#include "plugin/api/boundary.h"
#include "scheduler/build/parallel_build.h"
#include "scheduler/device/runtime.h"
#include "scheduler/queue/future.h"

struct uf_runtime {
  std::shared_ptr<upflow::Runtime> runtime;
};

struct uf_device {
  std::shared_ptr<upflow::Device> device;
};

struct uf_tensor {
  upflow::FuturePtr future;
  std::shared_ptr<upflow::Runtime> runtime;  // Null for a tensor that no runtime had a hand in.
  std::atomic<int> references = 1;
};

namespace upflow::api {

// Taking apart what did not survive a fork could wait for threads that are not there, so it is left alone.
template <class Handle>
void Release(Handle* handle, const Runtime* runtime) {
  const CallScope scope;
  if (runtime == nullptr || !runtime->fork_guard().is_lost()) delete handle;
}

// Null for a buffer that is not present.
uf_tensor* NewTensor(Buffer buffer, std::shared_ptr<Runtime> runtime);
// Refuses NULL, and a tensor of a runtime that did not survive a fork.
Status CheckUsable(const uf_tensor* tensor);
// The buffer, once its writers are done.
Result<const Buffer*> Await(const uf_tensor* tensor, const StopCheck& should_stop = nullptr);

// Null handles give null futures, and those absent buffers.
Result<std::vector<FuturePtr>> FuturesOf(const char* name, uf_tensor* const* tensors, size_t count);
std::vector<const Buffer*> BuffersOf(std::span<const FuturePtr> futures);
std::vector<Buffer> CopiesOf(std::span<const FuturePtr> futures);

Result<DType> DTypeOf(int32_t number);
Status Report(const BuildStats& stats, uf_build_stats* report);

}  // namespace upflow::api
