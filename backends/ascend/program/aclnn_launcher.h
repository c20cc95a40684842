#pragma once

#include <span>
#include <vector>

#include "backends/ascend/program/program.h"
#include "backends/ascend/runtime/stream.h"

namespace upflow::ascend {

// By StorageId.
using Addresses = std::span<void* const>;

// Runs one aclnn call again and again. It keeps the executor where CANN lets it, and else repeats phase 1.
// Use it inside the context.
class AclnnLauncher {
 public:
  // The arguments outlive the launcher.
  AclnnLauncher(const Cann& cann, const Program& program, const AclnnCall& call);

  // From each of these, Unsupported means that CANN refuses the call. This one runs phase 1 alone, with no memory.
  Status Probe();
  Status Run(Addresses addresses, Stream& stream);
  // For an operator that corrects the extents of its last output: runs it, waits, and returns them.
  Result<Extents> RunAndMeasure(Addresses addresses, Stream& stream);

 private:
  struct Binding {
    aclTensor* tensor;
    StorageId storage;
    void* address;
    bool is_output;
    size_t index;  // Among the inputs, or among the outputs.
  };

  // All that phase 1 made or was given, which must live as long as the executor.
  struct Plan {
    std::vector<Owned<aclTensor>> tensors;
    std::vector<Owned<aclTensorList>> lists;
    std::vector<Owned<aclIntArray>> arrays;
    std::vector<Owned<aclFloatArray>> float_arrays;
    std::vector<Owned<aclScalar>> scalars;
    std::vector<Binding> bindings;
    uint64_t workspace_size = 0;
    Owned<aclOpExecutor> executor;
  };

  Result<Owned<aclTensor>> CreateTensor(const Array& array, bool is_output, Addresses addresses, Plan& plan) const;
  Result<AclnnWord> CreateWord(const AclnnArgument& argument, Addresses addresses, Plan& plan) const;
  Result<std::unique_ptr<Plan>> MakePlan(Addresses addresses) const;
  void Rebind(Addresses addresses);
  Status Launch(Plan& plan, bool is_single_use, Stream& stream) const;

  const Cann& cann_;
  const Program& program_;
  const AclnnCall& call_;
  const std::string phase1_name_;
  void* const phase1_;
  aclnnLaunch* const phase2_;
  bool may_rebind_;
  bool may_repeat_;
  std::unique_ptr<Plan> repeatable_;
};

}  // namespace upflow::ascend
