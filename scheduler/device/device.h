#pragma once

#include <upflow/backend.h>

#include <memory>
#include <mutex>
#include <string>
#include <utility>
#include <vector>

#include "scheduler/device/backend_error.h"
#include "scheduler/device/backend_library.h"
#include "scheduler/memory/buffer.h"

namespace upflow {

struct Budget;
class KernelTable;
class Runtime;
class TaskQueue;

using BackendOptions = std::vector<std::pair<std::string, std::string>>;

// A backend's object, released through its table.
template <class Object>
using Owned = std::unique_ptr<Object, void (*)(Object*)>;

// One of a device's streams, for one thread at a time. Synchronise it before letting it go back to the device.
class Stream {
 public:
  Stream() = default;
  Stream(Device& device, ufb_stream* handle) : handle_(handle, GiveBack{&device}) {}

  ufb_stream* handle() const { return handle_.get(); }  // Null on the host.
  Status Copy(int32_t direction, void* destination, const void* source, size_t size) const;
  Status Synchronize() const;

 private:
  struct GiveBack {
    Device* device;
    void operator()(ufb_stream* handle) const;
  };
  std::unique_ptr<ufb_stream, GiveBack> handle_;
};

// An open device of some backend.
class Device : public std::enable_shared_from_this<Device> {
 public:
  static Result<std::shared_ptr<Device>> Open(std::shared_ptr<Runtime> runtime, const DeviceKind& kind,
                                              const std::string& selector, const BackendOptions& options);
  Device(std::shared_ptr<Runtime> runtime, const DeviceKind& kind, std::string name, ufb_device* handle,
         std::unique_ptr<Budget> budget);
  ~Device();

  Runtime& runtime() const { return *runtime_; }
  const ufb_backend& api() const { return kind_.api; }
  const ufb_device_kind& kind() const { return kind_.facts; }
  const ufb_device_info& info() const { return info_; }
  ufb_device* handle() const { return handle_.get(); }
  const std::string& name() const { return name_; }
  const BackendOptions& options() const { return options_; }  // As it was opened.
  const std::string& identity() const { return identity_; }   // Its name and options.

  bool is_host() const { return (info_.flags & UFB_DEVICE_IS_HOST) != 0; }
  bool has_events() const;
  bool has_capture() const;
  // Whose memory its kernels work in: null for the host's.
  Device* space() { return is_host() ? nullptr : this; }
  Memory memory();

  Result<Stream> LeaseStream();
  // A backend may keep scratch memory with each.
  void DestroyIdleStreams();
  // Runs the kernel graphs of flow graphs, each on a stream of its own.
  TaskQueue& queue() const { return *queue_; }
  KernelTable& kernels() const { return *kernels_; }

 private:
  friend class Stream;

  bool survives_fork() const { return (info_.flags & UFB_DEVICE_SURVIVES_FORK) != 0; }
  Status CheckInfo() const;
  Allocator::Source DeviceMemory();

  const std::shared_ptr<Runtime> runtime_;
  const DeviceKind& kind_;
  const std::string name_;
  BackendOptions options_;
  std::string identity_;
  const std::unique_ptr<Budget> budget_;
  const Owned<ufb_device> handle_;
  const ufb_device_info info_;
  Allocator allocator_;
  std::mutex streams_mutex_;
  std::vector<Owned<ufb_stream>> idle_streams_;
  const std::unique_ptr<KernelTable> kernels_;
  const std::unique_ptr<TaskQueue> queue_;
};

}  // namespace upflow
