#include "backends/cpu/native/kernel.h"

#include <algorithm>

namespace upflow::cpu {
namespace {

class NativeInstance final : public kit::Instance {
 public:
  NativeInstance(const NativeKernel& kernel, const Node& node, size_t workspace_size)
      : kernel_(kernel), node_(node), workspace_size_(workspace_size) {}

  size_t workspace_size() const override { return workspace_size_; }

  Status Launch(const kit::LaunchArgs& args) override {
    characters_.clear();
    return kernel_.Run(Call(node_, args, characters_));
  }

 private:
  const NativeKernel& kernel_;
  const Node& node_;
  size_t workspace_size_;
  std::string characters_;
};

}  // namespace

void* Operands::DataOf(ValueId value) const {
  if (value == kNoValue) return nullptr;
  const ufb_tensor& tensor = tensors_[value];
  return tensor.data != nullptr ? tensor.data : const_cast<void*>(tensor.host_data);
}

Result<void*> Call::Allocate(size_t output, ExtentsView dims) const {
  if (!has_output(output)) return static_cast<void*>(nullptr);
  return args_.AllocateOutput(node().outputs[output], dims);
}

Shares::Shares(kit::Host host, int64_t items, double nanoseconds_each, int64_t unit)
    : host_(host), items_(items), unit_(unit) {
  constexpr double kNanosecondsPerTask = 10e3;
  constexpr double kMultiplyAddsPerNanosecond = 40;
  const double nanoseconds = items * nanoseconds_each;
  tasks_ = std::min<double>(PiecesOf(items, unit), std::max(nanoseconds / kNanosecondsPerTask, 1.0));
  threads_ = tasks_ > 1 ? ThreadsFor(host, nanoseconds * kMultiplyAddsPerNanosecond) : 1;
}

NativeKernel::NativeKernel(const kit::KernelSpec& spec, const Codegen& codegen)
    : host_(codegen.host()), node_{.inputs = NodeOf(spec).inputs, .outputs = NodeOf(spec).outputs} {}

InstanceResult NativeKernel::Resize(kit::Tensors tensors) const {
  UF_ASSIGN_OR_RETURN(const size_t workspace_size, Prepare(Operands(node_, tensors)));
  return std::make_unique<NativeInstance>(*this, node_, workspace_size);
}

Result<kit::Claim> ClaimAlone(const Planner& /*planner*/, NodeId id) { return kit::Claim{.nodes = {id}}; }

}  // namespace upflow::cpu
