#pragma once

#include <memory>
#include <string>
#include <vector>

#include "backends/ascend/lowering.h"
#include "backends/ascend/program/compiler.h"
#include "backends/ascend/program/refusals.h"

namespace upflow::ascend {

// Finds programs that CANN accepts. Where it refuses a call, the kernel is lowered again without that function.
// Unsupported means that no way is left, and gives the first refusal. Any thread may call it.
class Router {
 public:
  // Only compiling tells whether the compiler accepts an operator.
  enum class Compile : uint8_t { kNow, kLater };

  Router(const Context& context, const Target& target, std::string cache_folder)
      : context_(context), target_(target), compiler_(context, target.options, std::move(cache_folder)) {}

  const Target& target() const { return target_; }
  const Libraries& libraries() const { return context_.cann().libraries; }

  Result<Program> FindOn(Path path, const kit::KernelSpec& spec, const std::vector<KernelOperand>& operands,
                         Compile when);
  // On the spec's path, else on the other.
  Result<Program> Find(const kit::KernelSpec& spec, const std::vector<KernelOperand>& operands);
  // `spec` outlives the instance, and so does the count of seeds that its kernel has drawn.
  Result<std::unique_ptr<kit::Instance>> Instantiate(const kit::KernelSpec& spec, kit::Tensors tensors,
                                                     std::atomic<int64_t>& drawn);

 private:
  Status Offer(const Program& program, const AnyCall& call, Compile when);

  const Context& context_;
  const Target& target_;
  Compiler compiler_;
  Refusals refusals_;
};

}  // namespace upflow::ascend
