#include "scheduler/device/device.h"

#include <bit>

#include "scheduler/device/kernel.h"
#include "scheduler/device/runtime.h"
#include "scheduler/device/versioned.h"
#include "scheduler/os/exit_guard.h"
#include "scheduler/queue/task_queue.h"

namespace upflow {
namespace {

// Kernel graphs in flight on one device; more wait their turn in its queue.
constexpr size_t kQueueWidth = 8;

}  // namespace

// The backend gets the table before it has said whose memory it works in.
struct Budget {
  static const char* Charge(void* self, size_t size) {
    thread_local Status refusal;
    refusal = Guarded([&] { return static_cast<Budget*>(self)->allocator->Charge(size); });
    return refusal.ok() ? nullptr : refusal.message().c_str();
  }
  static void Refund(void* self, size_t size) { static_cast<Budget*>(self)->allocator->Refund(size); }

  const ufb_budget table{.struct_size = sizeof(ufb_budget), .context = this, .charge = Charge, .refund = Refund};
  Allocator* allocator = nullptr;
};

Status Stream::Copy(int32_t direction, void* destination, const void* source, size_t size) const {
  const Device& device = *handle_.get_deleter().device;
  return size == 0 ? Ok() : Check(device.api().copy(handle(), direction, destination, source, size));
}

Status Stream::Synchronize() const {
  if (handle_ == nullptr) return Ok();
  Device& device = *handle_.get_deleter().device;
  Status status = Check(device.api().synchronize(handle()));
  device.allocator_.StreamIsIdle(handle());
  return status;
}

void Stream::GiveBack::operator()(ufb_stream* handle) const {
  const std::scoped_lock lock(device->streams_mutex_);
  device->idle_streams_.emplace_back(handle, device->api().destroy_stream);
}

Result<std::shared_ptr<Device>> Device::Open(std::shared_ptr<Runtime> runtime, const DeviceKind& kind,
                                             const std::string& selector, const BackendOptions& options) {
  std::vector<ufb_option> encoded;
  for (const auto& [key, value] : options) encoded.push_back({key.c_str(), value.c_str()});
  const std::string backend_folder = kind.path.substr(0, kind.path.rfind('/'));
  const std::string cache_folder = runtime->cache().VendorFolder(kind.facts.name);
  auto budget = std::make_unique<Budget>();
  const ufb_device_request request{.struct_size = sizeof(ufb_device_request),
                                   .kind = kind.facts.name,
                                   .selector = selector.c_str(),
                                   .backend_folder = backend_folder.c_str(),
                                   .cache_folder = cache_folder.c_str(),
                                   .options = encoded.data(),
                                   .option_count = encoded.size(),
                                   .budget = &budget->table};
  std::string name = selector.empty() ? kind.facts.name : fmt::format("{}:{}", kind.facts.name, selector);
  ufb_device* handle = nullptr;
  UF_RETURN_IF_ERROR(Check(kind.api.open_device(&runtime->host_table(), &request, &handle)).In("device {}", name));
  StopBackgroundWorkAtExit();  // The backend may have loaded libraries with exit handlers.
  auto device = std::make_shared<Device>(std::move(runtime), kind, std::move(name), handle, std::move(budget));
  device->options_ = options;
  device->identity_ = device->name();
  for (const auto& [key, value] : options) device->identity_ += fmt::format(" {}={}", key, value);
  UF_RETURN_IF_ERROR(device->CheckInfo().In("{}", kind.path));
  return device;
}

Device::Device(std::shared_ptr<Runtime> runtime, const DeviceKind& kind, std::string name, ufb_device* handle,
               std::unique_ptr<Budget> budget)
    : runtime_(std::move(runtime)),
      kind_(kind),
      name_(std::move(name)),
      budget_(std::move(budget)),
      handle_(handle, kind.api.close_device),
      info_(Widened(kind.api.describe_device(handle))),
      allocator_(DeviceMemory(), runtime_->options().memory_limit),
      kernels_(std::make_unique<KernelTable>()),
      queue_(std::make_unique<TaskQueue>(
          TaskQueue::Options{.width = kQueueWidth, .run_inline = runtime_->options().inline_tasks})) {
  budget_->allocator = is_host() ? runtime_->host_memory().allocator.get() : &allocator_;
  if (!survives_fork()) runtime_->fork_guard().Pin();
}

Device::~Device() {
  if (!survives_fork()) runtime_->fork_guard().Unpin();
}

bool Device::has_events() const {
  return api().create_event != nullptr && api().destroy_event != nullptr && api().record_event != nullptr &&
         api().wait_event != nullptr;
}

bool Device::has_capture() const {
  return api().begin_capture != nullptr && api().end_capture != nullptr && api().replay != nullptr &&
         api().release_capture != nullptr;
}

Memory Device::memory() {
  return is_host() ? runtime_->host_memory() : Memory{.allocator = {shared_from_this(), &allocator_}, .device = this};
}

Result<Stream> Device::LeaseStream() {
  ufb_stream* stream = nullptr;
  const std::scoped_lock lock(streams_mutex_);
  if (idle_streams_.empty()) {
    UF_RETURN_IF_ERROR(Check(api().create_stream(handle(), &stream)).In("creating a stream on {}", name_));
  } else {
    stream = idle_streams_.back().release();
    idle_streams_.pop_back();
  }
  return Stream(*this, stream);
}

void Device::DestroyIdleStreams() {
  std::vector<Owned<ufb_stream>> idle;
  const std::scoped_lock lock(streams_mutex_);
  idle.swap(idle_streams_);
}

Status Device::CheckInfo() const {
  if (info_.description == nullptr || info_.build_identity == nullptr || !std::has_single_bit(info_.alignment)) {
    return InvalidArgument("a device needs a description, a build identity, and a power of two as its alignment");
  }
  if (is_host() && (info_.alignment > kHostAlignment || info_.tail_padding != 0)) {
    return InvalidArgument("a host device can have no tail padding, and no alignment above {}", kHostAlignment);
  }
  if (is_host()) return Ok();
  return RequireFunctions({{"allocate", api().allocate != nullptr},
                           {"deallocate", api().deallocate != nullptr},
                           {"create_stream", api().create_stream != nullptr},
                           {"destroy_stream", api().destroy_stream != nullptr},
                           {"copy", api().copy != nullptr},
                           {"synchronize", api().synchronize != nullptr}});
}

Allocator::Source Device::DeviceMemory() {
  Allocator::Source source{.name = name_, .alignment = info_.alignment, .tail_padding = info_.tail_padding};
  source.allocate = [this](size_t size) -> Result<void*> {
    void* data = nullptr;
    UF_RETURN_IF_ERROR(Check(api().allocate(handle(), size, &data)));
    return data;
  };
  source.deallocate = [this](void* data, size_t /*size*/) { api().deallocate(handle(), data); };
  return source;
}

}  // namespace upflow
