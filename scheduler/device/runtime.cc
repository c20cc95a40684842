#include "scheduler/device/runtime.h"

#include <algorithm>

#include "scheduler/memory/host_memory.h"
#include "scheduler/os/stop_token.h"

namespace upflow {
namespace {

constexpr uint32_t kMaxThreads = 1024;
constexpr size_t kRunsWaitingForDevices = 64;
// The second fills the gaps that the first leaves, and keeps one long run from holding up all others.
constexpr int kSeatsForEachThread = 2;
constexpr int kSeatsOnDevices = 8;

void LogFromBackend(void* runtime, int32_t level, const char* message) {
  const auto known = static_cast<LogLevel>(std::clamp<int32_t>(level, UFB_LOG_DEBUG, UFB_LOG_ERROR));
  (void)Guarded([&] {
    static_cast<Runtime*>(runtime)->log().Write(known, message);
    return Ok();
  });
}

void ParallelForUpTo(void* runtime, uint32_t threads, int64_t count, ufb_loop_body body, void* data) {
  static_cast<Runtime*>(runtime)->threads().ParallelFor(threads, count, body, data);
}

void ParallelForBackend(void* runtime, int64_t count, ufb_loop_body body, void* data) {
  ParallelForUpTo(runtime, kMaxThreads, count, body, data);
}

int32_t BackendShouldStop() {
  StopToken* token = StopToken::OfThisThread();
  return token != nullptr && token->ShouldStop() ? 1 : 0;
}

}  // namespace

Result<std::shared_ptr<Runtime>> Runtime::Create(RuntimeOptions options) {
  if (options.threads > kMaxThreads)
    return InvalidArgument("threads is {}, but at most {} work", options.threads, kMaxThreads);
  auto runtime = std::make_shared<Runtime>(std::move(options));
  UF_RETURN_IF_ERROR(runtime->backends_.Open(runtime->options_.backend_paths));
  return runtime;
}

Runtime::Runtime(RuntimeOptions options)
    : options_(std::move(options)),
      log_(options_.log_level, options_.log_sink),
      threads_(options_.threads),
      cache_(options_.cache_folder, options_.cache_limit, log_),
      host_memory_{std::make_shared<Allocator>(HostMemory(options_.poison_memory), options_.memory_limit)},
      host_table_{.struct_size = sizeof(ufb_host),
                  .context = this,
                  .thread_count = threads_.count(),
                  .make_error = MakeBackendError,
                  .log = LogFromBackend,
                  .parallel_for = ParallelForBackend,
                  .should_stop = BackendShouldStop,
                  .parallel_for_up_to = ParallelForUpTo},
      backends_(log_),
      admission_(
          [this] { return std::make_shared<Admission>(kSeatsForEachThread * threads_.count(), kSeatsOnDevices); }),
      host_drivers_({.width = threads_.count(), .run_inline = options_.inline_tasks}),
      device_drivers_({.width = kRunsWaitingForDevices, .run_inline = options_.inline_tasks}) {}

Result<std::shared_ptr<Device>> Runtime::OpenDevice(const std::string& name, const BackendOptions& options) {
  if (name == "auto") return OpenBest(options);
  const size_t colon = std::min(name.find(':'), name.size());
  const DeviceKind* kind = backends_.Find(name.substr(0, colon));
  if (kind == nullptr) return NoSuchDevice(fmt::format("no device \"{}\"", name));

  const std::scoped_lock lock(devices_mutex_);
  std::weak_ptr<Device>& known = devices_[{name, options}];
  std::shared_ptr<Device> device = known.lock();
  if (device == nullptr) {
    const std::string selector = name.substr(std::min(colon + 1, name.size()));
    UF_ASSIGN_OR_RETURN(device, Device::Open(shared_from_this(), *kind, selector, options));
    known = device;
  }
  return device;
}

Result<std::shared_ptr<Device>> Runtime::OpenBest(const BackendOptions& options) {
  Status failure = NoSuchDevice("no device to choose from");
  for (const DeviceKind* kind : KindsBy(&ufb_device_kind::auto_priority)) {
    Result<std::shared_ptr<Device>> device = OpenDevice(kind->facts.name, options);
    if (device.ok()) return device;
    failure = device.status();
    // A device that is there but broken deserves a word before a slower one takes its work.
    log_.Write(failure.code() == ErrorCode::kNotFound ? LogLevel::kInfo : LogLevel::kWarning, failure.message());
  }
  return failure;
}

Result<std::shared_ptr<Device>> Runtime::OpenOracle() {
  for (const DeviceKind& kind : backends_.kinds()) {
    if ((kind.facts.flags & UFB_KIND_ORACLE) != 0) return OpenDevice(kind.facts.name);
  }
  return NoSuchDevice("no backend that folds constants");
}

std::vector<std::string> Runtime::FallbacksOf(const Device& device) const {
  const int32_t own_rank = device.kind().fallback_rank;
  std::vector<std::string> names;
  for (const DeviceKind* kind : KindsBy(&ufb_device_kind::fallback_rank)) {
    if (own_rank == 0 || kind->facts.fallback_rank < own_rank) names.emplace_back(kind->facts.name);
  }
  return names;
}

// Those with a positive rank, highest first.
std::vector<const DeviceKind*> Runtime::KindsBy(int32_t ufb_device_kind::* rank) const {
  std::vector<const DeviceKind*> ranked;
  for (const DeviceKind& kind : backends_.kinds()) {
    const auto lower = [&](const DeviceKind* other) { return other->facts.*rank < kind.facts.*rank; };
    if (kind.facts.*rank > 0) ranked.insert(std::find_if(ranked.begin(), ranked.end(), lower), &kind);
  }
  return ranked;
}

Status Runtime::NoSuchDevice(const std::string& what) const {
  std::vector<std::string> names{"auto"};
  for (const DeviceKind& kind : backends_.kinds()) names.emplace_back(kind.facts.name);
  return NotFound("there is {}; the backends in {} offer {}{}", what, InstalledBackendFolder(), Joined(names),
                  backends_.Failures());
}

}  // namespace upflow
