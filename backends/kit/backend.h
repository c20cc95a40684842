#pragma once

// backend.h in C++: a backend implements these classes, and ExportBackend() makes the C table from them.
// The contract of each method is that of the function with the same name in ufb_backend.

#include <upflow/backend.h>

#include <cstddef>
#include <functional>
#include <memory>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backends/kit/stop.h"
#include "graph/base/status.h"
#include "graph/ir/graph.h"
#include "graph/tensor/layout.h"

namespace upflow::kit {

class Host {
 public:
  explicit Host(const ufb_host* table) : table_(table) {}

  const ufb_host& table() const { return *table_; }
  uint32_t thread_count() const { return table_->thread_count; }
  void Log(int32_t level, const std::string& message) const { table_->log(table_->context, level, message.c_str()); }

  // Calls body(index, worker), which must not throw, with `worker` below `threads`. Once ShouldStop(), the remaining
  // calls are left out.
  template <class Body>
  void ParallelFor(int64_t count, const Body& body, uint32_t threads = UINT32_MAX) const {
    const auto call = [](void* data, int64_t index, uint32_t worker) {
      if (!ShouldStop()) (*static_cast<Body*>(data))(index, worker);
    };
    if (threads >= thread_count()) return table_->parallel_for(table_->context, count, call, const_cast<Body*>(&body));
    table_->parallel_for_up_to(table_->context, threads, count, call, const_cast<Body*>(&body));
  }

 private:
  const ufb_host* table_;
};

struct Claim {
  std::vector<NodeId> nodes;
  std::vector<ufb_binding> bindings;
  std::string recipe;
  bool prebuilt = false;
  std::vector<ufb_alias> aliases;

  void Bind(ValueId value, uint32_t uses, Layout layout = Layout::kRowMajor) {
    bindings.push_back({.value = value, .layout = static_cast<int32_t>(layout), .uses = uses});
  }
};

// A model to choose nodes from. Its constants are borrowed for the call, and its Dims are static or bare symbols.
class Partition {
 public:
  explicit Partition(const ufb_partition_args& args);

  const Graph& graph() const { return graph_; }
  const UseDef& use_def() const { return use_def_; }
  bool may_fuse() const { return args_.may_fuse != 0; }
  // Offered, and not claimed yet.
  bool is_available(NodeId node) const { return node != kNoNode && available_[node]; }
  bool is_view(NodeId node) const { return (args_.graph->nodes[node]->flags & UFB_NODE_IS_VIEW) != 0; }

  void Take(const Claim& claim);
  void Decline(NodeId node, const std::string& reason) const;

 private:
  const ufb_partition_args& args_;
  Graph graph_;
  UseDef use_def_;
  std::vector<bool> available_;
};

// One kernel. Its ValueIds index the tensors of Resize() and Launch(). It owns its data, so a kernel may keep it.
struct KernelSpec {
  Graph graph;  // Only baked inputs are constants.
  std::string recipe;
  std::vector<Layout> layouts;  // By ValueId.
  std::vector<uint32_t> uses;   // By ValueId.
  std::vector<bool> constant;   // By ValueId: UFB_VALUE_IS_CONSTANT.
};

using Tensors = std::span<const ufb_tensor>;

inline ExtentsView DimsOf(const ufb_tensor& tensor) { return {tensor.dims, static_cast<size_t>(tensor.rank)}; }
inline DType DTypeOf(const ufb_tensor& tensor) { return static_cast<DType>(tensor.dtype); }
// Borrows the elements of an input that is used on the host.
Tensor HostTensor(const ufb_tensor& tensor);

class Capture {
 public:
  virtual ~Capture() = default;
};

class Event {
 public:
  virtual ~Event() = default;
};

class Stream {
 public:
  virtual ~Stream() = default;
  virtual Status Copy(int32_t direction, void* destination, const void* source, size_t size) = 0;
  virtual Status Synchronize() = 0;
  virtual Status Record(Event& event) = 0;
  virtual Status Wait(Event& event) = 0;
  virtual Status BeginCapture();
  virtual Result<std::unique_ptr<Capture>> EndCapture();
  virtual Status Replay(Capture& capture);
};

class LaunchArgs {
 public:
  explicit LaunchArgs(const ufb_launch_args& args) : args_(args) {}

  Stream* stream() const;  // Null on a host device.
  Tensors tensors() const { return {args_.tensors, args_.tensor_count}; }
  void* workspace() const { return args_.workspace; }
  const char* label() const { return args_.label; }
  // Pass a failure on: the runtime reports its cause.
  Result<void*> AllocateOutput(ValueId value, ExtentsView dims) const;

 private:
  const ufb_launch_args& args_;
};

class Instance {
 public:
  virtual ~Instance() = default;
  virtual size_t workspace_size() const { return 0; }
  virtual Status Launch(const LaunchArgs& args) = 0;
  virtual Status Update(Tensors tensors);
};

// Gives the memory for a packed constant.
using Reserve = std::function<Result<std::byte*>(size_t size)>;

// Outlives its instances.
class Kernel {
 public:
  virtual ~Kernel() = default;
  virtual Result<std::unique_ptr<Instance>> Resize(Tensors tensors) const = 0;
  virtual Status Pack(ValueId value, const Tensor& constant, const Reserve& reserve) const;
};

struct DeviceInfo {
  std::string description;
  std::string build_identity;
  std::string target;
  uint32_t flags = UFB_DEVICE_IS_HOST;
  size_t alignment = 1;  // A host device that asks for more than an element's alignment costs inputs a copy.
  size_t tail_padding = 0;
};

// Outlives all that it makes. A host device leaves the last five methods alone.
class Device {
 public:
  virtual ~Device() = default;
  virtual DeviceInfo Describe() const = 0;
  virtual Status ClaimNodes(Partition& partition) = 0;
  virtual Result<std::string> Build(const KernelSpec& spec);
  virtual Result<std::unique_ptr<Kernel>> Load(KernelSpec spec, std::string_view artifact) = 0;

  virtual Result<void*> Allocate(size_t size);
  virtual void Deallocate(void* data);
  virtual Result<std::unique_ptr<Stream>> CreateStream();
  virtual Result<std::unique_ptr<Event>> CreateEvent();
  virtual void ReadActivity(ufb_activity& activity) const;
};

using OpenDevice = Result<std::unique_ptr<Device>> (*)(Host host, const ufb_device_request& request);

// The body of uf_backend_query(). `kinds` must be static.
const ufb_backend* ExportBackend(uint32_t runtime_abi_major, std::span<const ufb_device_kind* const> kinds,
                                 OpenDevice open);

}  // namespace upflow::kit
