#pragma once

#include <map>
#include <memory>
#include <mutex>
#include <string>
#include <vector>

#include "scheduler/device/backend_set.h"
#include "scheduler/device/device.h"
#include "scheduler/os/disk_cache.h"
#include "scheduler/os/fork_guard.h"
#include "scheduler/os/log.h"
#include "scheduler/queue/admission.h"
#include "scheduler/queue/task_queue.h"
#include "scheduler/queue/threads.h"

namespace upflow {

enum class Stages : uint8_t { kByDevice, kSerial, kPipelined };

// See uf_runtime_options.
struct RuntimeOptions {
  uint32_t threads = 0;
  std::string cache_folder;  // Empty turns the cache off.
  uint64_t cache_limit = uint64_t{4} << 30;
  uint64_t memory_limit = 0;
  std::vector<std::string> backend_paths;
  LogLevel log_level = LogLevel::kWarning;
  LogSink log_sink;
  bool inline_tasks = false;
  bool serial_graphs = false;
  Stages stages = Stages::kByDevice;
  bool poison_memory = false;
};

// What the models of one application share: threads, backends, host memory and the cache. Devices keep it alive.
class Runtime : public std::enable_shared_from_this<Runtime> {
 public:
  static Result<std::shared_ptr<Runtime>> Create(RuntimeOptions options);
  explicit Runtime(RuntimeOptions options);

  const RuntimeOptions& options() const { return options_; }
  const ForkGuard& fork_guard() const { return fork_guard_; }
  const Log& log() const { return log_; }
  const Threads& threads() const { return threads_; }
  const DiskCache& cache() const { return cache_; }
  const Memory& host_memory() const { return host_memory_; }
  const ufb_host& host_table() const { return host_table_; }
  BackendSet& backends() const { return backends_; }

  Admission& admission() const { return *admission_.get(); }
  // Stands in for the application's thread in asynchronous runs. Those that wait for a device need no core while they
  // do.
  TaskQueue& drivers(bool waits_for_device) { return waits_for_device ? device_drivers_ : host_drivers_; }

  // The same name and options give the same Device while it is in use, so that models share kernels and memory.
  Result<std::shared_ptr<Device>> OpenDevice(const std::string& name, const BackendOptions& options = {});
  Result<std::shared_ptr<Device>> OpenOracle();
  // The kinds that are offered what `device` leaves, in turn.
  std::vector<std::string> FallbacksOf(const Device& device) const;

 private:
  Result<std::shared_ptr<Device>> OpenBest(const BackendOptions& options);
  std::vector<const DeviceKind*> KindsBy(int32_t ufb_device_kind::* rank) const;
  Status NoSuchDevice(const std::string& what) const;

  const RuntimeOptions options_;
  const ForkGuard fork_guard_;
  const Log log_;
  const Threads threads_;
  const DiskCache cache_;
  const Memory host_memory_;
  const ufb_host host_table_;
  mutable BackendSet backends_;
  std::mutex devices_mutex_;
  std::map<std::pair<std::string, BackendOptions>, std::weak_ptr<Device>> devices_;
  const PerProcess<Admission> admission_;
  TaskQueue host_drivers_;
  TaskQueue device_drivers_;
};

}  // namespace upflow
