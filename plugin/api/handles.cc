#include "plugin/api/handles.h"

namespace upflow::api {

uf_tensor* NewTensor(Buffer buffer, std::shared_ptr<Runtime> runtime) {
  if (!buffer.present()) return nullptr;
  return new uf_tensor{.future = std::make_shared<Future>(std::move(buffer)), .runtime = std::move(runtime)};
}

Status CheckUsable(const uf_tensor* tensor) {
  UF_REQUIRE(tensor);
  return tensor->runtime != nullptr ? tensor->runtime->fork_guard().Check() : Ok();
}

Result<const Buffer*> Await(const uf_tensor* tensor, const StopCheck& should_stop) {
  UF_RETURN_IF_ERROR(CheckUsable(tensor));
  UF_RETURN_IF_ERROR(tensor->future->AwaitContents(should_stop));
  if (!tensor->future->buffer().present()) return InvalidArgument("the result is an optional without a value");
  return &tensor->future->buffer();
}

Result<std::vector<FuturePtr>> FuturesOf(const char* name, uf_tensor* const* tensors, size_t count) {
  UF_ASSIGN_OR_RETURN(const auto handles, ArrayOf(name, tensors, count));
  std::vector<FuturePtr> futures;
  futures.reserve(count);
  for (const uf_tensor* tensor : handles) {
    if (tensor != nullptr) UF_RETURN_IF_ERROR(CheckUsable(tensor));
    futures.push_back(tensor != nullptr ? tensor->future : nullptr);
  }
  return futures;
}

std::vector<const Buffer*> BuffersOf(std::span<const FuturePtr> futures) {
  std::vector<const Buffer*> buffers;
  buffers.reserve(futures.size());
  for (const FuturePtr& future : futures) buffers.push_back(future != nullptr ? &future->buffer() : nullptr);
  return buffers;
}

std::vector<Buffer> CopiesOf(std::span<const FuturePtr> futures) {
  std::vector<Buffer> buffers;
  for (const FuturePtr& future : futures) buffers.push_back(future != nullptr ? future->buffer() : Buffer());
  return buffers;
}

Result<DType> DTypeOf(int32_t number) {
  const std::optional<DType> dtype = DTypeFromOnnx(number);
  if (!dtype) return InvalidArgument("{} is no element type; use a constant such as UF_FLOAT32", number);
  return *dtype;
}

Status Report(const BuildStats& stats, uf_build_stats* report) {
  UF_REQUIRE(report);
  return Narrow<uf_build_stats>({.kernels_built = stats.built,
                                 .kernels_shared = stats.shared,
                                 .kernels_cached = stats.cached,
                                 .build_ms = stats.seconds * 1e3},
                                report);
}

}  // namespace upflow::api
