#include <algorithm>

#include "plugin/api/handles.h"
#include "plugin/api/reports.h"

using namespace upflow;
using namespace upflow::api;

namespace {

Result<RuntimeOptions> Decode(const uf_runtime_options& given) {
  const auto has = [&](uint32_t flag) { return (given.flags & flag) != 0; };
  RuntimeOptions options{.threads = given.threads,
                         .cache_folder = given.cache_dir != nullptr ? given.cache_dir : DefaultCacheFolder(),
                         .memory_limit = given.memory_limit,
                         .inline_tasks = has(UF_RUNTIME_INLINE_TASKS),
                         .serial_graphs = has(UF_RUNTIME_SERIAL_GRAPHS),
                         .poison_memory = has(UF_RUNTIME_POISON_MEMORY)};
  if (has(UF_RUNTIME_PIPELINED_STAGES)) options.stages = Stages::kPipelined;
  if (has(UF_RUNTIME_SERIAL_STAGES)) options.stages = Stages::kSerial;
  if (given.cache_limit != 0) options.cache_limit = given.cache_limit;
  if (given.log_level != 0) {
    options.log_level = static_cast<LogLevel>(std::clamp<int32_t>(given.log_level, UF_LOG_DEBUG, UF_LOG_ERROR));
  }
  if (given.log != nullptr) {
    options.log_sink = [log = given.log, data = given.log_user_data](LogLevel level, const std::string& message) {
      log(data, static_cast<int32_t>(level), message.c_str());
    };
  }
  UF_ASSIGN_OR_RETURN(const auto paths, ArrayOf("backend_paths", given.backend_paths, given.backend_path_count));
  for (const char* backend_path : paths) {
    UF_REQUIRE(backend_path);
    options.backend_paths.emplace_back(backend_path);
  }
  return options;
}

Result<Memory> MemoryOf(const uf_device* device) {
  UF_REQUIRE(device);
  UF_RETURN_IF_ERROR(device->device->runtime().fork_guard().Check());
  return device->device->memory();
}

}  // namespace

uf_error* uf_runtime_create(const uf_runtime_options* options, uf_runtime** out_runtime) {
  return Create(out_runtime, [&]() -> Result<uf_runtime*> {
    UF_ASSIGN_OR_RETURN(RuntimeOptions decoded, Decode(Widened(options)));
    UF_ASSIGN_OR_RETURN(std::shared_ptr<Runtime> runtime, Runtime::Create(std::move(decoded)));
    return new uf_runtime{std::move(runtime)};
  });
}

void uf_runtime_release(uf_runtime* runtime) {
  if (runtime != nullptr) Release(runtime, runtime->runtime.get());
}

uf_error* uf_runtime_list_devices(uf_runtime* runtime, uf_bytes** out_json) {
  return Create(out_json, [&]() -> Result<uf_bytes*> {
    UF_REQUIRE(runtime);
    UF_RETURN_IF_ERROR(runtime->runtime->fork_guard().Check());
    return new uf_bytes{DevicesReport(*runtime->runtime)};
  });
}

uf_error* uf_runtime_describe_cache(uf_runtime* runtime, uf_bytes** out_json) {
  return Create(out_json, [&]() -> Result<uf_bytes*> {
    UF_REQUIRE(runtime);
    UF_RETURN_IF_ERROR(runtime->runtime->fork_guard().Check());
    return new uf_bytes{CacheReport(*runtime->runtime)};
  });
}

uf_error* uf_runtime_clear_cache(uf_runtime* runtime) {
  return Call([&]() -> Status {
    UF_REQUIRE(runtime);
    UF_RETURN_IF_ERROR(runtime->runtime->fork_guard().Check());
    return runtime->runtime->cache().Clear();
  });
}

uf_error* uf_device_open(uf_runtime* runtime, const char* name, const uf_option* options, size_t option_count,
                         uf_device** out_device) {
  return Create(out_device, [&]() -> Result<uf_device*> {
    UF_REQUIRE(runtime);
    UF_RETURN_IF_ERROR(runtime->runtime->fork_guard().Check());
    UF_ASSIGN_OR_RETURN(const auto given, ArrayOf("options", options, option_count));
    BackendOptions decoded;
    for (const uf_option& option : given) decoded.emplace_back(TextOf(option.key), TextOf(option.value));
    UF_ASSIGN_OR_RETURN(std::shared_ptr<Device> device,
                        runtime->runtime->OpenDevice(name != nullptr ? name : "auto", decoded));
    return new uf_device{std::move(device)};
  });
}

void uf_device_release(uf_device* device) {
  if (device != nullptr) Release(device, &device->device->runtime());
}

const char* uf_device_name(const uf_device* device) { return device != nullptr ? device->device->name().c_str() : ""; }

uf_error* uf_device_memory(uf_device* device, uf_memory_stats* stats) {
  return Call([&]() -> Status {
    UF_REQUIRE(stats);
    UF_ASSIGN_OR_RETURN(const Memory memory, MemoryOf(device));
    const Allocator::Stats now = memory.allocator->stats();
    return Narrow<uf_memory_stats>(
        {0, now.live_bytes, now.cached_bytes, now.peak_bytes, now.allocations, now.arena_bytes}, stats);
  });
}

uf_error* uf_device_trim(uf_device* device) {
  return Call([&]() -> Status {
    UF_ASSIGN_OR_RETURN(const Memory memory, MemoryOf(device));
    memory.allocator->Trim();
    device->device->DestroyIdleStreams();
    return Ok();
  });
}

uf_error* uf_device_activity(uf_device* device, uf_activity* activity) {
  return Call([&]() -> Status {
    UF_REQUIRE(activity);
    UF_RETURN_IF_ERROR(MemoryOf(device).status());
    const Device& open = *device->device;
    ufb_activity now{.struct_size = sizeof(ufb_activity)};
    if (open.api().read_activity != nullptr) open.api().read_activity(open.handle(), &now);
    return Narrow<uf_activity>({0, now.calls, now.replays, now.replayed_calls, now.waits, now.bytes_to_device,
                                now.bytes_to_host, now.bytes_on_device},
                               activity);
  });
}
