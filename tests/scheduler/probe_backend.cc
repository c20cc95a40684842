#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>

#include "backends/kit/backend.h"
#include "tests/scheduler/probe.h"

namespace upflow::testing {
namespace {

using Work = std::function<Status()>;

// Device addresses have a bit set that no host address has.
constexpr uintptr_t kDeviceBit = uintptr_t{1} << 55;
void* Flip(const void* address) { return reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(address) ^ kDeviceBit); }

std::string OpsOf(const Graph& graph) {
  std::vector<std::string> ops;
  ops.reserve(graph.nodes.size());
  for (const Node& node : graph.nodes) ops.push_back(node.op);
  return Joined(ops, "+");
}

float Apply(const std::string& op, float a, float b) {
  if (op == "Add") return a + b;
  if (op == "Mul") return a * b;
  if (op == "Neg") return -a;
  return op == "Abs" ? std::abs(a) : std::max(a, 0.0F);
}

// Runs all of it, and returns the first failure.
Status Drain(std::deque<Work>& pending) {
  Status fault;
  for (const Work& work : std::exchange(pending, {})) {
    const Status status = work();
    if (fault.ok()) fault = status;
  }
  return fault;
}

// The work before an event, which runs for whichever stream needs it first.
struct Batch {
  Status Finish() {
    std::call_once(once, [&] { fault = Drain(work); });
    return fault;
  }
  std::deque<Work> work;
  std::once_flag once;
  Status fault;
};

struct ProbeEvent : kit::Event {
  std::shared_ptr<Batch> batch;
};

struct ProbeCapture : kit::Capture {
  std::deque<Work> work;
};

class ProbeStream : public kit::Stream {
 public:
  explicit ProbeStream(ProbeHooks& hooks) : hooks_(hooks) {}

  Status Enqueue(Work work) {
    (capture_ != nullptr ? capture_->work : pending_).push_back(std::move(work));
    return Ok();
  }

  Status Copy(int32_t direction, void* destination, const void* source, size_t size) override {
    UF_RETURN_IF_ERROR(hooks_.Before("copy", direction == UFB_COPY_TO_HOST     ? "Download"
                                             : direction == UFB_COPY_TO_DEVICE ? "Upload"
                                                                               : "OnDevice"));
    return Enqueue([=] {
      std::memcpy(direction == UFB_COPY_TO_HOST ? destination : Flip(destination),
                  direction == UFB_COPY_TO_DEVICE ? source : Flip(source), size);
      return Ok();
    });
  }

  Status Synchronize() override {
    Status fault = Drain(pending_);
    UF_RETURN_IF_ERROR(hooks_.Before("synchronize", ""));
    return fault;
  }

  Status Record(kit::Event& event) override {
    const auto batch = static_cast<ProbeEvent&>(event).batch = std::make_shared<Batch>();
    batch->work = std::exchange(pending_, {});
    return Enqueue([batch] { return batch->Finish(); });
  }

  Status Wait(kit::Event& event) override {
    return Enqueue([batch = static_cast<ProbeEvent&>(event).batch] {
      (void)batch->Finish();  // A fault is its own stream's to report.
      return Ok();
    });
  }

  Status BeginCapture() override {
    capture_ = std::make_unique<ProbeCapture>();
    return Ok();
  }

  Result<std::unique_ptr<kit::Capture>> EndCapture() override { return std::move(capture_); }

  Status Replay(kit::Capture& capture) override {
    UF_RETURN_IF_ERROR(hooks_.Before("replay", ""));
    for (const Work& work : static_cast<ProbeCapture&>(capture).work) UF_RETURN_IF_ERROR(Enqueue(work));
    return Ok();
  }

 private:
  ProbeHooks& hooks_;

  std::deque<Work> pending_;
  std::unique_ptr<ProbeCapture> capture_;
};

// Works through its workspace, which must therefore be its own until it has executed.
class ProbeInstance : public kit::Instance {
 public:
  ProbeInstance(ProbeHooks& hooks, const Graph& graph, kit::Tensors tensors) : hooks_(hooks), graph_(graph) {
    for (const ufb_tensor& tensor : tensors) counts_.push_back(CountOf(kit::DimsOf(tensor)));
  }

  size_t workspace_size() const override { return counts_.size() * sizeof(float); }

  Status Launch(const kit::LaunchArgs& args) override {
    UF_RETURN_IF_ERROR(hooks_.Before("launch", OpsOf(graph_)));
    const auto locate = [&](void* data) { return static_cast<float*>(args.stream() != nullptr ? Flip(data) : data); };
    std::vector<float*> data;
    for (const ufb_tensor& tensor : args.tensors()) data.push_back(locate(tensor.data));
    const Work work = [this, data, scratch = locate(args.workspace()), label = args.label()] {
      UF_RETURN_IF_ERROR(hooks_.Before("execute", OpsOf(graph_)).In("{}", label));
      Execute(data, scratch);
      return Ok();
    };
    return args.stream() != nullptr ? static_cast<ProbeStream*>(args.stream())->Enqueue(work) : work();
  }

 private:
  void Execute(const std::vector<float*>& data, float* scratch) const {
    for (int64_t index = 0; index < counts_.back(); ++index) {
      for (const Port& input : graph_.inputs) scratch[input.value] = data[input.value][index % counts_[input.value]];
      for (const Node& node : graph_.nodes) {
        scratch[node.outputs[0]] = Apply(node.op, scratch[node.inputs.front()], scratch[node.inputs.back()]);
      }
      for (const Port& output : graph_.outputs) data[output.value][index] = scratch[output.value];
    }
  }

  ProbeHooks& hooks_;
  const Graph& graph_;
  Extents counts_;
};

class ProbeKernel : public kit::Kernel {
 public:
  ProbeKernel(ProbeHooks& hooks, Graph graph) : hooks_(hooks), graph_(std::move(graph)) {}

  Result<std::unique_ptr<kit::Instance>> Resize(kit::Tensors tensors) const override {
    UF_RETURN_IF_ERROR(hooks_.Before("resize", OpsOf(graph_)));
    return std::make_unique<ProbeInstance>(hooks_, graph_, tensors);
  }

 private:
  ProbeHooks& hooks_;
  const Graph graph_;
};

class ProbeDevice : public kit::Device {
 public:
  explicit ProbeDevice(std::map<std::string, std::string> options)
      : options_(std::move(options)), hooks_(*reinterpret_cast<ProbeHooks*>(std::stoull(options_["hooks"]))) {}

  kit::DeviceInfo Describe() const override {
    const std::string version = options_.contains("version") ? options_.at("version") : "";
    if (options_.contains("host")) return {.description = "a test device", .build_identity = version};
    return {
        .description = "a test device", .build_identity = version, .flags = 0, .alignment = 128, .tail_padding = 32};
  }

  Status ClaimNodes(kit::Partition& partition) override {
    const Graph& graph = partition.graph();
    const auto takes = [&](NodeId id) {
      const std::string_view ops[] = {"Add", "Mul", "Neg", "Abs", "Relu"};
      return partition.is_available(id) && std::count(std::begin(ops), std::end(ops), graph.nodes[id].op) > 0 &&
             graph.type(graph.nodes[id].outputs[0]).dtype == DType::kFloat32 &&
             (graph.nodes[id].inputs.size() == 1 || graph.type(graph.nodes[id].outputs[0]).rank() <= 1);
    };
    for (NodeId id = 0; id < std::ssize(graph.nodes); ++id) {
      if (!takes(id)) continue;
      const NodeId next = partition.use_def().SoleConsumer(graph.nodes[id].outputs[0]);
      const bool fuses = partition.may_fuse() && options_.contains("fuse") && takes(next);
      partition.Take({.nodes = fuses ? std::vector{id, next} : std::vector{id}});
    }
    return Ok();
  }

  Result<std::string> Build(const kit::KernelSpec& spec) override {
    UF_RETURN_IF_ERROR(hooks_.Before("build", OpsOf(spec.graph)));
    return "the code of " + OpsOf(spec.graph);
  }

  Result<std::unique_ptr<kit::Kernel>> Load(kit::KernelSpec spec, std::string_view artifact) override {
    UF_RETURN_IF_ERROR(hooks_.Before("load", OpsOf(spec.graph)));
    if (artifact != "the code of " + OpsOf(spec.graph)) std::abort();  // Real code would now run wild.
    return std::make_unique<ProbeKernel>(hooks_, std::move(spec.graph));
  }

  Result<void*> Allocate(size_t size) override {
    UF_RETURN_IF_ERROR(hooks_.Before("allocate", ""));
    return Flip(std::memset(std::aligned_alloc(128, (size + 127) / 128 * 128), 0xFF, size));
  }

  void Deallocate(void* data) override { std::free(Flip(data)); }
  Result<std::unique_ptr<kit::Stream>> CreateStream() override { return std::make_unique<ProbeStream>(hooks_); }
  Result<std::unique_ptr<kit::Event>> CreateEvent() override { return std::make_unique<ProbeEvent>(); }

 private:
  std::map<std::string, std::string> options_;
  ProbeHooks& hooks_;
};

Result<std::unique_ptr<kit::Device>> Open(kit::Host /*host*/, const ufb_device_request& request) {
  std::map<std::string, std::string> options;
  for (const ufb_option& option : std::span(request.options, request.option_count)) options[option.key] = option.value;
  if (!options.contains("hooks")) return InvalidArgument("the option hooks is missing");
  return std::make_unique<ProbeDevice>(std::move(options));
}

constexpr ufb_device_kind kProbe{.struct_size = sizeof(ufb_device_kind), .name = "probe", .description = "For tests"};
constexpr const ufb_device_kind* kKinds[] = {&kProbe};

}  // namespace
}  // namespace upflow::testing

const ufb_backend* uf_backend_query(uint32_t runtime_abi_major) {
  return upflow::kit::ExportBackend(runtime_abi_major, upflow::testing::kKinds, upflow::testing::Open);
}
