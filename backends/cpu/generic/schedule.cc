#include "backends/cpu/generic/schedule.h"

#include "graph/base/checked_allocator.h"

namespace upflow::cpu {

// Its buffers are the kernel's tensors, by ValueId, and then scratch memory and tables in the order of their making.
class Schedule::Instance final : public kit::Instance {
 public:
  Instance(kit::Host host, size_t tensor_count) : host_(host), buffers_(tensor_count) {}

  int32_t AddScratch(size_t size) {
    scratch_.push_back({.buffer = buffers_.size(), .offset = workspace_size_});
    workspace_size_ += WholeCacheLines(size);
    return AddBuffer(nullptr);
  }

  int32_t AddTable(const Tensor& elements) {
    return AddBuffer(tables_.emplace_back(elements.data(), elements.data() + elements.byte_size()).data());
  }

  void AddNest(const Routine& routine, const std::vector<View>& operands, ExtentsView folded_axes) {
    nests_.emplace_back(routine, operands, folded_axes, host_.thread_count());
  }

  size_t workspace_size() const override { return workspace_size_; }

  Status Launch(const kit::LaunchArgs& args) override {
    const void** buffer = buffers_.data();
    for (const ufb_tensor& tensor : args.tensors()) *buffer++ = tensor.data != nullptr ? tensor.data : tensor.host_data;
    for (const Scratch& part : scratch_) {
      buffers_[part.buffer] = static_cast<std::byte*>(args.workspace()) + part.offset;
    }
    for (const LoopNest& nest : nests_) {
      // One that was stopped has left its results, which may be indices, unwritten.
      if (&nest != nests_.data()) UF_RETURN_IF_ERROR(kit::CheckStop());
      UF_RETURN_IF_ERROR(nest.Run(host_, buffers_));
    }
    return Ok();
  }

 private:
  struct Scratch {
    size_t buffer;
    size_t offset;
  };

  int32_t AddBuffer(const void* data) {
    buffers_.push_back(data);
    return buffers_.size() - 1;
  }

  kit::Host host_;
  std::vector<const void*> buffers_;
  std::vector<Scratch> scratch_;
  size_t workspace_size_ = 0;
  std::list<CheckedVector<std::byte>> tables_;
  CheckedVector<LoopNest> nests_;
};

Schedule::Schedule(kit::Host host, const kit::KernelSpec& spec, kit::Tensors tensors)
    : spec_(spec), tensors_(tensors), instance_(std::make_unique<Instance>(host, tensors.size())) {}

Schedule::~Schedule() = default;

View Schedule::Of(ValueId value) const {
  const ExtentsView dims = kit::DimsOf(tensors_[value]);
  return View::Dense(value, {dims.begin(), dims.end()}, spec_.layouts[value]);
}

const Tensor* Schedule::OnHost(size_t index) {
  const ValueId value = node().input(index);
  if (value == kNoValue) return nullptr;
  if (const Tensor* baked = spec_.graph.constant(value)) return baked;
  return &host_inputs_.emplace_back(kit::HostTensor(tensors_[value]));
}

View Schedule::Scratch(DType dtype, Extents dims, Layout layout) {
  const int32_t buffer = instance_->AddScratch(CountOf(dims) * SizeOf(dtype));
  return View::Dense(buffer, std::move(dims), layout);
}

View Schedule::Table(const Tensor& elements) { return View::Dense(instance_->AddTable(elements), elements.dims()); }

void Schedule::Add(const Routine& routine, const std::vector<View>& operands, ExtentsView folded_axes) {
  instance_->AddNest(routine, operands, folded_axes);
}

std::unique_ptr<kit::Instance> Schedule::Finish() && { return std::move(instance_); }

namespace {

class Kernel final : public kit::Kernel {
 public:
  Kernel(kit::Host host, kit::KernelSpec spec, ScheduleBuilder build)
      : host_(host), spec_(std::move(spec)), build_(std::move(build)) {}

  InstanceResult Resize(kit::Tensors tensors) const override {
    Schedule schedule(host_, spec_, tensors);
    UF_RETURN_IF_ERROR(build_(schedule));
    return std::move(schedule).Finish();
  }

 private:
  kit::Host host_;
  kit::KernelSpec spec_;
  ScheduleBuilder build_;
};

}  // namespace

std::unique_ptr<kit::Kernel> ScheduledKernel(kit::Host host, kit::KernelSpec spec, ScheduleBuilder build) {
  return std::make_unique<Kernel>(host, std::move(spec), std::move(build));
}

}  // namespace upflow::cpu
