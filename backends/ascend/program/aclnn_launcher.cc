#include "backends/ascend/program/aclnn_launcher.h"

#include <algorithm>
#include <random>
#include <string_view>

namespace upflow::ascend {
namespace {

// Rebinding counts tensors, and operators differ in how they count lists, null tensors and tensors updated in place.
bool HasPlainIndices(const AclnnCall& call) {
  if (!call.arguments.empty() && std::holds_alternative<Out>(call.arguments[0])) return false;
  bool after_null = false;
  for (const AclnnArgument& argument : call.arguments) {
    if (std::holds_alternative<std::vector<Array>>(argument)) return false;
    if (const auto* input = std::get_if<Array>(&argument)) {
      if (*input && after_null) return false;
      after_null |= !*input;
    }
  }
  return true;
}

int64_t Take(const NextSeed& seed, std::atomic<int64_t>* drawn) {
  if (drawn == nullptr) return 0;
  if (seed.own) return (*drawn)++ << 32 | *seed.own;
  std::random_device entropy;
  return int64_t{entropy()} << 31 ^ entropy();
}

template <class T>
Result<AclnnWord> Keep(Result<Owned<T>> created, std::vector<Owned<T>>& owners) {
  UF_RETURN_IF_ERROR(created.status());
  owners.push_back(*std::move(created));
  return AclnnWord{.pointer = owners.back().get()};
}

}  // namespace

AclnnLauncher::AclnnLauncher(const Cann& cann, const Program& program, const AclnnCall& call)
    : cann_(cann),
      program_(program),
      call_(call),
      phase1_name_(std::string(call.function.name) + "GetWorkspaceSize"),
      phase1_(cann.libraries.Find(phase1_name_.c_str())),
      phase2_(reinterpret_cast<aclnnLaunch*>(cann.libraries.Find(call.function.name))),
      may_rebind_(HasPlainIndices(call)),
      may_repeat_(!call.IsRandom() && !call.traits.updated_argument) {}

Result<Owned<aclTensor>> AclnnLauncher::CreateTensor(const Array& array, bool is_output, Addresses addresses,
                                                     Plan& plan) const {
  Extents stored = {static_cast<int64_t>(program_.storages[array.storage].size / SizeOf(array.dtype))};
  if (array.is_blocked()) stored = array.stored_dims();
  void* address = addresses[array.storage];
  Result<Owned<aclTensor>> tensor = cann_.aclDestroyTensor.Later(
      cann_.aclCreateTensor(array.dims.data(), array.dims.size(), AclTypeOf(array.dtype), array.strides.data(),
                            array.offset, array.format, stored.data(), stored.size(), address));
  if (tensor.ok()) {
    const size_t index = std::count_if(plan.bindings.begin(), plan.bindings.end(),
                                       [&](const Binding& earlier) { return earlier.is_output == is_output; });
    plan.bindings.push_back({tensor->get(), array.storage, address, is_output, index});
  }
  return tensor;
}

Result<AclnnWord> AclnnLauncher::CreateWord(const AclnnArgument& argument, Addresses addresses, Plan& plan) const {
  if (const auto* input = std::get_if<Array>(&argument)) {
    return *input ? Keep(CreateTensor(*input, false, addresses, plan), plan.tensors) : AclnnWord{};
  }
  if (const auto* output = std::get_if<Out>(&argument)) {
    return Keep(CreateTensor(output->array, true, addresses, plan), plan.tensors);
  }
  if (const auto* inputs = std::get_if<std::vector<Array>>(&argument)) {
    std::vector<Owned<aclTensor>> members;
    std::vector<const aclTensor*> pointers;
    for (const Array& input : *inputs) {
      UF_ASSIGN_OR_RETURN(members.emplace_back(), CreateTensor(input, false, addresses, plan));
      pointers.push_back(members.back().get());
    }
    UF_ASSIGN_OR_RETURN(aclTensorList* const list, cann_.aclCreateTensorList(pointers.data(), pointers.size()));
    for (Owned<aclTensor>& member : members) std::ignore = member.release();  // The list destroys them.
    return Keep<aclTensorList>(cann_.aclDestroyTensorList.Later(list), plan.lists);
  }
  if (const auto* integers = std::get_if<Extents>(&argument)) {
    return Keep(cann_.aclDestroyIntArray.Later(cann_.aclCreateIntArray(integers->data(), integers->size())),
                plan.arrays);
  }
  if (const auto* reals = std::get_if<std::vector<float>>(&argument)) {
    return Keep(cann_.aclDestroyFloatArray.Later(cann_.aclCreateFloatArray(reals->data(), reals->size())),
                plan.float_arrays);
  }
  if (const auto* seed = std::get_if<NextSeed>(&argument)) return AclnnWord{.integer = Take(*seed, program_.drawn)};
  if (const auto* scalar = std::get_if<Number>(&argument)) {
    Number number = *scalar;
    void* bytes = std::visit([](auto& value) -> void* { return &value; }, number);
    const aclDataType type = std::holds_alternative<double>(number) ? ACL_DOUBLE : ACL_INT64;
    return Keep(cann_.aclDestroyScalar.Later(cann_.aclCreateScalar(bytes, type)), plan.scalars);
  }
  if (const auto* integer = std::get_if<int64_t>(&argument)) return AclnnWord{.integer = *integer};
  if (const auto* real = std::get_if<double>(&argument)) return AclnnWord{.real = *real};
  return AclnnWord{.pointer = const_cast<char*>(std::get<const char*>(argument))};
}

Result<std::unique_ptr<AclnnLauncher::Plan>> AclnnLauncher::MakePlan(Addresses addresses) const {
  if (phase1_ == nullptr) return cann_.libraries.Missing(phase1_name_);
  auto plan = std::make_unique<Plan>();
  std::vector<AclnnWord> words;
  for (const AclnnArgument& argument : call_.arguments) {
    UF_ASSIGN_OR_RETURN(words.emplace_back(), CreateWord(argument, addresses, *plan));
  }
  aclOpExecutor* executor = nullptr;
  const aclnnStatus code = call_.function.call_phase1(phase1_, words.data(), &plan->workspace_size, &executor);
  UF_RETURN_IF_ERROR(cann_.libraries.CheckOffer(phase1_name_, code));
  plan->executor = cann_.aclDestroyAclOpExecutor.Later(executor);
  return plan;
}

Status AclnnLauncher::Probe() { return MakePlan(std::vector<void*>(program_.storages.size())).status(); }

// Drops the executor if it cannot follow the addresses.
void AclnnLauncher::Rebind(Addresses addresses) {
  std::unique_ptr<Plan> plan = std::move(repeatable_);
  for (Binding& binding : plan->bindings) {
    if (binding.address == addresses[binding.storage]) continue;
    if (!may_rebind_) return;
    binding.address = addresses[binding.storage];
    const auto& rebind = binding.is_output ? cann_.aclSetOutputTensorAddr : cann_.aclSetInputTensorAddr;
    const Status rebound = rebind(plan->executor.get(), binding.index, binding.tensor, binding.address);
    cann_.libraries.Forgive(rebound);
    may_rebind_ = rebound.ok();
    if (!may_rebind_) return;
  }
  repeatable_ = std::move(plan);
}

Status AclnnLauncher::Launch(Plan& plan, bool is_single_use, Stream& stream) const {
  UF_ASSIGN_OR_RETURN(void* workspace, stream.scratchpad().Workspace(plan.workspace_size));
  stream.NoteCall();
  // Phase 2 ends a single-use executor, even when it fails.
  aclOpExecutor* executor = is_single_use ? plan.executor.release() : plan.executor.get();
  return cann_.libraries.CheckOffer(call_.function.name,
                                    phase2_(workspace, plan.workspace_size, executor, stream.handle()));
}

Status AclnnLauncher::Run(Addresses addresses, Stream& stream) {
  if (repeatable_) Rebind(addresses);
  if (repeatable_) return Launch(*repeatable_, /*is_single_use=*/false, stream);

  // Phase 1, the switch and the first launch share state on this thread, so nothing may come between them.
  UF_ASSIGN_OR_RETURN(std::unique_ptr<Plan> plan, MakePlan(addresses));
  if (may_repeat_) {
    const Status switched = cann_.aclSetAclOpExecutorRepeatable(plan->executor.get());
    cann_.libraries.Forgive(switched);
    may_repeat_ = switched.ok();
  }
  UF_RETURN_IF_ERROR(Launch(*plan, /*is_single_use=*/!may_repeat_, stream));
  if (may_repeat_) repeatable_ = std::move(plan);
  return Ok();
}

Result<Extents> AclnnLauncher::RunAndMeasure(Addresses addresses, Stream& stream) {
  UF_ASSIGN_OR_RETURN(const std::unique_ptr<Plan> plan, MakePlan(addresses));
  UF_RETURN_IF_ERROR(Launch(*plan, /*is_single_use=*/true, stream));
  UF_RETURN_IF_ERROR(stream.Drain());
  int64_t* dims = nullptr;
  uint64_t rank = 0;
  UF_RETURN_IF_ERROR(cann_.aclGetViewShape(plan->bindings.back().tensor, &dims, &rank));
  const std::unique_ptr<int64_t[]> owner(dims);
  return Extents(dims, dims + rank);
}

}  // namespace upflow::ascend
