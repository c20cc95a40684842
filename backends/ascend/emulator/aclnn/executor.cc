// Phase 2, repeatable executors and rebinding.

#include <algorithm>

#include "backends/ascend/cann/aclnn_base.h"
#include "backends/ascend/emulator/aclnn/plan.h"
#include "backends/ascend/emulator/handles.h"
#include "backends/ascend/emulator/monitor.h"

namespace upflow::emulator {
namespace {

struct Executor {
  static constexpr char kKind[] = "executor";
  std::shared_ptr<const Computation> computation;
  std::vector<Plan::Binding> bindings;
  std::vector<std::pair<const char*, const void*>> descriptors;
  bool copies;
  std::string tiling_failure;
  bool is_repeatable = false;
  bool was_launched = false;
};

// CANN's phase 1 leaves state in thread-local storage, which the next phase 1 overwrites.
aclOpExecutor*& LatestOfThisThread() {
  thread_local aclOpExecutor* latest = nullptr;
  return latest;
}

aclnnStatus RequireLatest(aclOpExecutor* handle) {
  if (LatestOfThisThread() == handle) return cann::kSuccess;
  return Violation(cann::kNnInternalError,
                   "this must follow phase 1 on the same thread, with no other phase 1 between");
}

aclnnStatus CheckDescriptors(const Executor& executor) {
  for (const auto& [kind, handle] : executor.descriptors) {
    // Later launches need only the tensors, which rebinding rewrites.
    const bool is_needed = !executor.was_launched || kind == Tensor::kKind;
    if (is_needed && !FindHandle(kind, handle)) {
      return Violation(cann::kNnInvalidArgument, "a {} of phase 1 was destroyed while the executor needs it", kind);
    }
  }
  return cann::kSuccess;
}

// The pages do not say whether an index counts NULL arguments, so either count is accepted.
aclnnStatus Rebind(aclOpExecutor* handle, std::initializer_list<Use> uses, size_t index, const aclTensor* tensor,
                   void* address) {
  std::shared_ptr<Executor> executor;
  std::shared_ptr<Tensor> object;
  UF_CANN_TRY(Require(handle, executor, cann::kNnInternalNull));
  UF_CANN_TRY(Require(tensor, object, cann::kNnInternalNull));
  if (!executor->is_repeatable) return Violation(cann::kNnInternalError, "the executor is not repeatable");
  size_t position = 0;
  size_t nulls = 0;
  bool is_right = false;
  for (const Use use : uses) {
    for (const Plan::Binding& binding : executor->bindings) {
      if ((binding.use & use) == 0) continue;
      is_right |= binding.handle == tensor && (index == position || index == position - nulls);
      nulls += binding.handle == nullptr ? 1 : 0;
      ++position;
    }
  }
  if (!is_right)
    return Violation(cann::kNnInvalidArgument, "phase 1 was not given this tensor object at index {}", index);
  object->data = address;
  for (Plan::Binding& binding : executor->bindings) {
    if (binding.handle == tensor) binding.address = address;
  }
  return cann::kSuccess;
}

aclnnStatus RebindMember(aclOpExecutor* executor, Use use, size_t index, size_t member, const aclTensorList* handle,
                         void* address) {
  std::shared_ptr<TensorList> list;
  UF_CANN_TRY(Require(handle, list, cann::kNnInternalNull));
  if (member >= list->members.size()) return Violation(cann::kNnInvalidArgument, "the list has no member {}", member);
  return Rebind(executor, {use}, index + member, list->members[member], address);
}

}  // namespace

aclOpExecutor* NewExecutor(Plan plan) {
  return LatestOfThisThread() = NewHandle<aclOpExecutor*>(std::make_shared<Executor>(
             Executor{std::make_shared<Computation>(std::move(plan.computation)), std::move(plan.bindings),
                      std::move(plan.descriptors), plan.copies, std::move(plan.tiling_failure)}));
}

aclnnStatus RunExecutor(const char* name, void* workspace, uint64_t size, aclOpExecutor* handle, aclrtStream stream) {
  return Call<aclnnStatus>(name, WhenFailed::kDecides, [&] {
    std::shared_ptr<Executor> executor;
    UF_CANN_TRY(Require(handle, executor, cann::kNnInternalNull));
    if (!executor->is_repeatable) RemoveHandle(handle);
    if (ThisCallMustFail()) return InjectedFailure();
    const Computation& computation = *executor->computation;
    if (computation.name != name)
      return Violation(cann::kNnInvalidArgument, "the executor was made for {}", computation.name);
    if (!executor->was_launched) UF_CANN_TRY(RequireLatest(handle));
    UF_CANN_TRY(CheckDescriptors(*executor));
    if (!executor->tiling_failure.empty()) {
      return Refuse(cann::kNnInternalNull, "tiling failed: {}", executor->tiling_failure);
    }
    if (computation.workspace_size > 0 && (workspace == nullptr || size < computation.workspace_size)) {
      return Violation(cann::kNnNullArgument, "the workspace is NULL or smaller than {} bytes",
                       computation.workspace_size);
    }
    std::vector<void*> addresses;
    for (const Plan::Binding& binding : executor->bindings) {
      if (binding.handle != nullptr && !executor->was_launched &&
          Find<Tensor>(binding.handle)->data != binding.address) {
        return Violation(cann::kNnInvalidArgument, "a tensor's address was changed between the two phases");
      }
      addresses.push_back(binding.address);
    }
    executor->was_launched = true;
    return Launch(executor->computation, addresses, workspace, stream);
  });
}

extern "C" {

aclnnStatus aclSetAclOpExecutorRepeatable(aclOpExecutor* handle) {
  std::shared_ptr<Executor> executor;
  UF_CANN_TRY(Require(handle, executor, cann::kNnInternalNull));
  UF_CANN_TRY(RequireLatest(handle));
  if (executor->copies) return Refuse(cann::kNnInternalError, "a plan with a copy step cannot be repeated");
  if (NextRepeatableIsRefused()) return Refuse(cann::kNnInternalError, "an executor from the cache cannot be repeated");
  executor->is_repeatable = true;
  return cann::kSuccess;
}

aclnnStatus aclDestroyAclOpExecutor(aclOpExecutor* executor) {
  return Destroy<Executor>(executor, cann::kNnInternalNull);
}

aclnnStatus aclSetInputTensorAddr(aclOpExecutor* executor, size_t index, aclTensor* tensor, void* address) {
  return Rebind(executor, {kRead}, index, tensor, address);
}

aclnnStatus aclSetOutputTensorAddr(aclOpExecutor* executor, size_t index, aclTensor* tensor, void* address) {
  return Rebind(executor, {kWritten}, index, tensor, address);
}

aclnnStatus aclSetTensorAddr(aclOpExecutor* executor, size_t index, aclTensor* tensor, void* address) {
  return Rebind(executor, {kRead, kWritten}, index, tensor, address);
}

aclnnStatus aclSetDynamicInputTensorAddr(aclOpExecutor* executor, size_t index, size_t member, aclTensorList* list,
                                         void* address) {
  return RebindMember(executor, kRead, index, member, list, address);
}

aclnnStatus aclSetDynamicOutputTensorAddr(aclOpExecutor* executor, size_t index, size_t member, aclTensorList* list,
                                          void* address) {
  return RebindMember(executor, kWritten, index, member, list, address);
}

}  // extern "C"

const bool kExported = AddExports({
    UF_EMU_EXPORT(aclSetAclOpExecutorRepeatable),
    UF_EMU_EXPORT_AS(aclDestroyAclOpExecutor, kDoesItsWork),
    UF_EMU_EXPORT(aclSetInputTensorAddr),
    UF_EMU_EXPORT(aclSetOutputTensorAddr),
    UF_EMU_EXPORT(aclSetTensorAddr),
    UF_EMU_EXPORT(aclSetDynamicInputTensorAddr),
    UF_EMU_EXPORT(aclSetDynamicOutputTensorAddr),
});

}  // namespace upflow::emulator
