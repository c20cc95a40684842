// The reference backend: one plain kernel for each node, on one thread.

#include "backends/kit/backend.h"

#include <utility>

#include "backends/reference/families.h"
#include "backends/reference/scratch.h"

namespace upflow::reference {
namespace {

Tensor Borrow(kit::Tensors tensors, ValueId id) {
  if (id == kNoValue) return {};
  const ufb_tensor& tensor = tensors[id];
  const ExtentsView dims = kit::DimsOf(tensor);
  return {kit::DTypeOf(tensor), {dims.begin(), dims.end()}, tensor.data != nullptr ? tensor.data : tensor.host_data};
}

class Instance final : public kit::Instance {
 public:
  Instance(const Node& node, const Run& run, const ufb_budget& budget) : node_(node), run_(run), budget_(budget) {}

  Status Launch(const kit::LaunchArgs& args) override {
    const auto borrow_all = [&](const std::vector<ValueId>& ids) {
      std::vector<Tensor> tensors;
      tensors.reserve(ids.size());
      for (const ValueId id : ids) tensors.push_back(Borrow(args.tensors(), id));
      return tensors;
    };
    const auto allocate = [&](size_t output, const Extents& dims) -> Result<Tensor> {
      const ValueId id = node_.outputs[output];
      UF_ASSIGN_OR_RETURN(const void* data, args.AllocateOutput(id, dims));
      return Tensor(kit::DTypeOf(args.tensors()[id]), dims, data);
    };
    strings_.clear();
    Call call(node_, borrow_all(node_.inputs), borrow_all(node_.outputs), allocate, strings_);
    const ScratchMeter meter(budget_);
    const Status status = Guarded([&] { return run_(call); });
    return meter.status().ok() ? status : meter.status();
  }

 private:
  const Node& node_;
  const Run& run_;
  const ufb_budget& budget_;
  std::list<std::string> strings_;
};

class Kernel final : public kit::Kernel {
 public:
  Kernel(Node node, Run run, const ufb_budget& budget)
      : node_(std::move(node)), run_(std::move(run)), budget_(budget) {}

  Result<std::unique_ptr<kit::Instance>> Resize(kit::Tensors /*tensors*/) const override {
    return std::make_unique<Instance>(node_, run_, budget_);
  }

 private:
  Node node_;
  Run run_;
  const ufb_budget& budget_;
};

class Device final : public kit::Device {
 public:
  explicit Device(const ufb_budget& budget) : budget_(budget) {}

  kit::DeviceInfo Describe() const override {
    return {.description = "plain kernels in double precision, on one thread",
            .build_identity = "reference",
            .flags = UFB_DEVICE_IS_HOST | UFB_DEVICE_SURVIVES_FORK};
  }

  Status ClaimNodes(kit::Partition& partition) override {
    const std::vector<Node>& nodes = partition.graph().nodes;
    for (NodeId id = 0; std::cmp_less(id, nodes.size()); ++id) {
      if (partition.is_available(id) && !partition.is_view(id) && FindKernel(nodes[id]) != nullptr) {
        partition.Take({.nodes = {id}, .prebuilt = true});
      }
    }
    return Ok();
  }

  Result<std::unique_ptr<kit::Kernel>> Load(kit::KernelSpec spec, std::string_view /*artifact*/) override {
    Node& node = spec.graph.nodes.front();
    const KernelDef* kernel = FindKernel(node);
    if (kernel == nullptr) return Unsupported("the reference backend has no kernel for {}", node.op);
    const DType input = node.input(0) != kNoValue ? spec.graph.type(node.input(0)).dtype : DType::kUndefined;
    UF_ASSIGN_OR_RETURN(Run run, kernel->RunFor(node, input));
    if (kernel->prepare != nullptr) node.attributes = {};  // They can be most of the model.
    return std::make_unique<Kernel>(std::move(node), std::move(run), budget_);
  }

 private:
  const ufb_budget& budget_;
};

Result<std::unique_ptr<kit::Device>> Open(kit::Host /*host*/, const ufb_device_request& request) {
  if (*request.selector != '\0') {
    return InvalidArgument(R"(there is one reference device: write "reference", not "reference:{}")", request.selector);
  }
  if (request.option_count != 0) {
    return InvalidArgument("the reference device takes no options, but was given \"{}\"", request.options[0].key);
  }
  return std::make_unique<Device>(*request.budget);
}

constexpr ufb_device_kind kKind = {.struct_size = sizeof(ufb_device_kind),
                                   .name = "reference",
                                   .description = "Plain, slow kernels for every operator",
                                   .auto_priority = 0,
                                   .fallback_rank = 1,
                                   .flags = UFB_KIND_ORACLE};
constexpr const ufb_device_kind* kKinds[] = {&kKind};

}  // namespace
}  // namespace upflow::reference

const ufb_backend* uf_backend_query(uint32_t runtime_abi_major) {
  return upflow::kit::ExportBackend(runtime_abi_major, upflow::reference::kKinds, upflow::reference::Open);
}
