#include "scheduler/plan/weights.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "scheduler/memory/transfer.h"
#include "scheduler/runtime.h"

namespace upflow {
namespace {

// Shape rules may look at any constant, but have no reason to look at a large one.
constexpr size_t kLargestKept = 1024;

using StoragePtr = std::shared_ptr<Storage>;

// Lays weights end to end in few allocations, so that they share huge pages.
class WeightPool {
 public:
  WeightPool(Memory memory, size_t expected) : memory_(std::move(memory)), expected_(expected) {}

  Result<StoragePtr> Take(size_t size) {
    const size_t padded = memory_.allocator->Padded(size);
    const std::scoped_lock lock(mutex_);
    if (chunk_ == nullptr || used_ + padded > chunk_->size()) {
      UF_ASSIGN_OR_RETURN(chunk_, Storage::AllocateLasting(memory_, std::max(padded, expected_)));
      used_ = 0;
    }
    void* data = static_cast<std::byte*>(chunk_->data()) + used_;
    used_ += padded;
    expected_ -= std::min(expected_, padded);
    return std::make_shared<Storage>(data, size, chunk_, memory_);
  }

 private:
  const Memory memory_;
  size_t expected_;
  std::mutex mutex_;
  StoragePtr chunk_;
  size_t used_ = 0;
};

class WeightPlacer {
 public:
  WeightPlacer(const Lowering& lowering, Plan& plan) : plan_(plan) {
    std::map<ValueId, std::vector<ConstantNeed>> by_value;
    std::map<Device*, size_t> expected;
    for (const ConstantNeed& need : lowering.constants) {
      const Slot& slot = plan.slots[need.slot];
      const Tensor& constant = *plan.graph.constant(slot.value);
      by_value[slot.value].push_back(need);
      if (!IsUsableAsIs(need))
        expected[slot.space] += plan.MemoryOf(slot.space).allocator->Padded(constant.byte_size());
    }
    for (auto& [value, forms] : by_value) jobs_.push_back(std::move(forms));
    for (const auto& [space, size] : expected) pools_.try_emplace(space, plan.MemoryOf(space), size);
    is_kept_.resize(plan.graph.values.size());
    for (const ValueId value : lowering.baked) is_kept_[value] = true;
    for (NodeId id = 0; id < std::ssize(plan.graph.nodes); ++id) {
      const std::vector<ValueId>& inputs = plan.graph.nodes[id].inputs;
      for (size_t index = 0; index < inputs.size(); ++index) {
        if (inputs[index] != kNoValue && plan.ops[id]->ReadsValueOf(index)) is_kept_[inputs[index]] = true;
      }
    }
  }

  Status Run() {
    statuses_.resize(jobs_.size());
    const auto place = [](void* data, int64_t job, uint32_t /*worker*/) {
      auto& self = *static_cast<WeightPlacer*>(data);
      self.statuses_[job] = Guarded([&] { return self.PlaceForms(self.jobs_[job]); });
    };
    // An upload waits for the device, which a TBB worker must not.
    if (plan_.blocks_on == nullptr) {
      plan_.runtime().threads().ParallelFor(std::ssize(jobs_), place, this);
    } else {
      for (int64_t job = 0; job < std::ssize(jobs_); ++job) place(this, job, 0);
    }
    for (const Status& status : statuses_) UF_RETURN_IF_ERROR(status);
    for (ValueId value = 0; value < std::ssize(plan_.graph.values); ++value) Release(value);
    return Ok();
  }

 private:
  bool IsUsableAsIs(const ConstantNeed& need) const {
    const Slot& slot = plan_.slots[need.slot];
    const Tensor& constant = *plan_.graph.constant(slot.value);
    const bool aligned = reinterpret_cast<uintptr_t>(constant.data()) % plan_.host_alignment == 0;
    return need.packed_for == kNoStep && slot.space == nullptr && slot.layout == Layout::kRowMajor &&
           (aligned || constant.dtype() == DType::kString);
  }

  Status PlaceForms(const std::vector<ConstantNeed>& forms) {
    const ValueId value = plan_.slots[forms[0].slot].value;
    std::map<std::pair<const Kernel*, int32_t>, StoragePtr> packed;
    for (const ConstantNeed& need : forms) {
      StoragePtr& storage = plan_.slots[need.slot].constant;
      if (need.packed_for == kNoStep) {
        UF_ASSIGN_OR_RETURN(storage, Arrange(need).In("the weight \"{}\"", plan_.graph.values[value].name));
        continue;
      }
      const Step& step = plan_.steps[need.packed_for];
      StoragePtr& shared = packed[{step.kernel.get(), need.operand}];
      if (shared == nullptr) {
        UF_ASSIGN_OR_RETURN(shared, Pack(step, need.operand).In("{}", step.label));
      }
      storage = shared;
    }
    Release(value);
    return Ok();
  }

  Result<StoragePtr> Arrange(const ConstantNeed& need) {
    const Slot& slot = plan_.slots[need.slot];
    const Tensor& constant = *plan_.graph.constant(slot.value);
    return IsUsableAsIs(need) ? Buffer::Of(constant).storage : Store(constant, slot.space, slot.layout);
  }

  Result<StoragePtr> Pack(const Step& step, int32_t operand) {
    const ufb_backend& api = step.device->api();
    if (api.pack_constant == nullptr) return Internal("the backend's table lacks the slot pack_constant");
    Device* space = step.device->space();
    const ufb_tensor constant = EncodeHostTensor(*plan_.graph.constant(step.operands[operand].value));
    ByteSink sink([&](size_t size) {
      return space == nullptr ? pools_.at(nullptr).Take(size) : Storage::AllocateLasting(plan_.MemoryOf(nullptr), size);
    });
    UF_ASSIGN_OR_RETURN(StoragePtr packed, sink.Fill([&](const ufb_byte_sink* bytes) {
      return api.pack_constant(step.kernel->handle.get(), operand, &constant, bytes);
    }));
    if (space == nullptr) return packed;
    return Store({DType::kUint8, {static_cast<int64_t>(packed->size())}, packed->data()}, space, Layout::kRowMajor);
  }

  Result<StoragePtr> Store(const Tensor& tensor, Device* space, Layout layout) {
    UF_ASSIGN_OR_RETURN(const size_t size, StoredSize(layout, tensor.dtype(), tensor.dims()));
    UF_ASSIGN_OR_RETURN(StoragePtr storage, pools_.at(space).Take(size));
    UF_RETURN_IF_ERROR(
        Upload(tensor, {.dtype = tensor.dtype(), .dims = tensor.dims(), .layout = layout, .storage = storage}));
    return storage;
  }

  void Release(ValueId value) {
    std::optional<Tensor>& constant = plan_.graph.values[value].constant;
    if (constant && !is_kept_[value] && constant->byte_size() > kLargestKept) constant.reset();
  }

  Plan& plan_;
  std::vector<std::vector<ConstantNeed>> jobs_;  // Each has the forms of one value.
  std::vector<Status> statuses_;
  std::map<Device*, WeightPool> pools_;
  std::vector<bool> is_kept_;
};

}  // namespace

Status PlaceWeights(const Lowering& lowering, Plan& plan) { return WeightPlacer(lowering, plan).Run(); }

}  // namespace upflow
