#include "scheduler/plan/weights.h"

#include <algorithm>
#include <map>
#include <mutex>

#include "graph/base/cancellation.h"
#include "scheduler/device/runtime.h"
#include "scheduler/device/transfer.h"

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

bool IsReleasable(const Tensor& constant) {
  return constant.byte_size() > kLargestKept && constant.dtype() != DType::kString;
}

// Its elements point to characters elsewhere, so its bytes cannot be saved.
bool IsText(const ConstantNeed& need, const Plan& plan) {
  return need.packed_for == kNoStep && plan.graph.type(plan.slots[need.slot].value).dtype == DType::kString;
}

Result<StoragePtr> StoreIn(WeightPool& pool, const Tensor& tensor, Layout layout) {
  UF_ASSIGN_OR_RETURN(const size_t size, StoredSize(layout, tensor.dtype(), tensor.dims()));
  UF_ASSIGN_OR_RETURN(StoragePtr storage, pool.Take(size));
  UF_RETURN_IF_ERROR(
      Upload(tensor, {.dtype = tensor.dtype(), .dims = tensor.dims(), .layout = layout, .storage = storage}));
  return storage;
}

Result<StoragePtr> AlignedCopy(std::span<const std::byte> bytes) {
  UF_ASSIGN_OR_RETURN(const Tensor room,
                      Tensor::Allocate(DType::kUint8, {std::ssize(bytes) + int64_t{kHostAlignment}}));
  std::byte* data = room.mutable_data() + -reinterpret_cast<uintptr_t>(room.data()) % kHostAlignment;
  std::ranges::copy(bytes, data);
  return std::make_shared<Storage>(data, bytes.size(), room.owner());
}

class WeightPlacer {
 public:
  WeightPlacer(const Lowering& lowering, Plan& plan) : plan_(plan) {
    std::map<ValueId, std::vector<ConstantNeed>> by_value;
    std::map<Device*, size_t> expected;
    for (const ConstantNeed& need : lowering.constants) {
      const Slot& slot = plan.slots[need.slot];
      const Tensor& constant = *plan.graph.constant(slot.value);
      by_value[slot.value].push_back(need);
      if (!IsText(need, plan)) placed_.slots.push_back({need.slot, IsUsableAsIs(need)});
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

  Result<PlacedWeights> Run() {
    for (ValueId value = 0; value < std::ssize(plan_.graph.values); ++value) {
      if (MayRelease(value)) placed_.released.push_back(value);
    }
    statuses_.resize(jobs_.size());
    const auto place = [](void* data, int64_t job, uint32_t /*worker*/) {
      auto& self = *static_cast<WeightPlacer*>(data);
      self.statuses_[job] = Guarded([&] { return self.PlaceForms(self.jobs_[job]); });
    };
    // An upload waits for the device, which a TBB worker must not.
    if (plan_.blocks_on == nullptr) {
      const Threads& threads = plan_.runtime().threads();
      threads.ParallelFor(threads.count(), std::ssize(jobs_), place, this);
    } else {
      for (int64_t job = 0; job < std::ssize(jobs_); ++job) place(this, job, 0);
    }
    for (const Status& status : statuses_) UF_RETURN_IF_ERROR(status);
    for (ValueId value = 0; value < std::ssize(plan_.graph.values); ++value) Release(value);
    return std::move(placed_);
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
    UF_RETURN_IF_ERROR(Cancellation::Check());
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
    return IsUsableAsIs(need) ? Buffer::Of(constant).storage : StoreIn(pools_.at(slot.space), constant, slot.layout);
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
    return StoreIn(pools_.at(space), {DType::kUint8, {static_cast<int64_t>(packed->size())}, packed->data()},
                   Layout::kRowMajor);
  }

  bool MayRelease(ValueId value) const {
    const Tensor* constant = plan_.graph.constant(value);
    return constant != nullptr && !is_kept_[value] && IsReleasable(*constant);
  }

  void Release(ValueId value) {
    if (MayRelease(value)) plan_.graph.values[value].constant.reset();
  }

  Plan& plan_;
  std::vector<std::vector<ConstantNeed>> jobs_;  // Each has the forms of one value.
  std::vector<Status> statuses_;
  std::map<Device*, WeightPool> pools_;
  std::vector<bool> is_kept_;
  PlacedWeights placed_;
};

}  // namespace

Result<PlacedWeights> PlaceWeights(const Lowering& lowering, Plan& plan) { return WeightPlacer(lowering, plan).Run(); }

Status RestoreWeights(const Lowering& lowering, std::span<const WeightBytes> weights,
                      const std::shared_ptr<const void>& owner, Plan& plan) {
  std::vector<Slot*> slots;
  for (const ConstantNeed& need : lowering.constants) {
    Slot& slot = plan.slots[need.slot];
    if (IsText(need, plan)) slot.constant = Buffer::Of(*plan.graph.constant(slot.value)).storage;
    if (!IsText(need, plan)) slots.push_back(&slot);
  }
  if (slots.size() != weights.size()) return NotFound("it has {} weights, not {}", weights.size(), slots.size());

  std::map<const std::byte*, StoragePtr> restored;  // Slots may share one.
  std::map<Device*, size_t> expected;
  for (size_t index = 0; index < slots.size(); ++index) {
    const auto& [bytes, is_original] = weights[index];
    if (!restored.try_emplace(bytes.data()).second || is_original) continue;
    expected[slots[index]->space] += plan.MemoryOf(slots[index]->space).allocator->Padded(bytes.size());
  }
  std::map<Device*, WeightPool> pools;
  for (const auto& [space, size] : expected) pools.try_emplace(space, plan.MemoryOf(space), size);
  const auto restore = [&](const WeightBytes& weight, Device* space) -> Result<StoragePtr> {
    auto* data = const_cast<std::byte*>(weight.bytes.data());
    if (owner != nullptr && space == nullptr) return std::make_shared<Storage>(data, weight.bytes.size(), owner);
    if (weight.is_original) return AlignedCopy(weight.bytes);
    return StoreIn(pools.at(space), {DType::kUint8, {std::ssize(weight.bytes)}, data}, Layout::kRowMajor);
  };
  for (size_t index = 0; index < slots.size(); ++index) {
    StoragePtr& storage = restored[weights[index].bytes.data()];
    if (storage == nullptr) {
      UF_ASSIGN_OR_RETURN(storage, restore(weights[index], slots[index]->space));
    }
    slots[index]->constant = storage;
  }
  for (Value& value : plan.graph.values) {
    if (value.constant && value.constant->count() > 0 && value.constant->data() == nullptr) value.constant.reset();
  }
  return Ok();
}

void DropWeightsOfBodies(Node& node) {
  for (const auto& [name, attribute] : std::vector(node.attributes.entries())) {
    const auto* shared = std::get_if<std::shared_ptr<const Graph>>(&attribute);
    if (shared == nullptr) continue;
    Graph body = **shared;
    for (Value& value : body.values) {
      if (value.constant && IsReleasable(*value.constant)) value.constant.reset();
    }
    for (Node& inner : body.nodes) DropWeightsOfBodies(inner);
    node.attributes.Set(name, std::make_shared<const Graph>(std::move(body)));
  }
}

}  // namespace upflow
