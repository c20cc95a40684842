#pragma once

#include <condition_variable>
#include <functional>
#include <map>
#include <memory>
#include <mutex>

#include "graph/base/digest.h"
#include "scheduler/device/device.h"

namespace upflow {

// A loaded kernel: immutable, and shared by every node and model whose spec has its key.
struct Kernel {
  std::shared_ptr<Device> device;
  Owned<ufb_kernel> handle;
};

using KernelPtr = std::shared_ptr<const Kernel>;

// The kernels of one device that are in use or being made, so that simultaneous loads make each once.
class KernelTable {
 public:
  // Calls `make` unless the kernel exists or another thread's call succeeds. Failures are not remembered.
  Result<KernelPtr> FindOrMake(const Digest& key, const std::function<Result<KernelPtr>()>& make);

 private:
  struct Entry {
    std::weak_ptr<const Kernel> kernel;
    bool being_made = false;
  };

  std::mutex mutex_;
  std::condition_variable made_;
  std::map<Digest, Entry> entries_;
  size_t sweep_at_ = 64;
};

// A ufb_byte_sink whose memory comes from a function, which may fail.
class ByteSink {
 public:
  using Reserve = std::function<Result<std::shared_ptr<Storage>>(size_t)>;

  explicit ByteSink(Reserve reserve) : reserve_(std::move(reserve)) {}
  // Passes the sink to a backend function, and returns what that wrote.
  Result<std::shared_ptr<Storage>> Fill(const std::function<ufb_error*(const ufb_byte_sink*)>& function);

 private:
  Reserve reserve_;
  std::optional<Result<std::shared_ptr<Storage>>> reserved_;
};

}  // namespace upflow
