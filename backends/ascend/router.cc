#include "backends/ascend/router.h"

#include <algorithm>

#include "backends/ascend/program/aclnn_launcher.h"
#include "backends/ascend/program/instance.h"

namespace upflow::ascend {

Status Router::Offer(const Program& program, const AnyCall& call, Compile when) {
  UF_RETURN_IF_ERROR(refusals_.Of(call));
  if (const auto* prebuilt = std::get_if<AclnnCall>(&call)) {
    return AclnnLauncher(context_.cann(), program, *prebuilt).Probe();
  }
  if (when == Compile::kLater) return Ok();
  Status compiled = compiler_.Compile(std::get<CompiledCall>(call));
  if (compiled.code() == ErrorCode::kUnsupported) refusals_.Note(call, compiled);
  return compiled;
}

Result<Program> Router::FindOn(Path path, const kit::KernelSpec& spec, const std::vector<KernelOperand>& operands,
                               Compile when) {
  const Context::Scope scope(context_);
  UF_RETURN_IF_ERROR(scope.status());
  std::vector<std::string_view> refused;
  Status first_refusal;
  while (true) {
    Result<Program> program = Lower(spec, path, operands, target_, libraries(), refused);
    if (!program.ok()) return refused.empty() ? program.status() : first_refusal;
    Status verdict;
    const auto failed = std::ranges::find_if(program->calls, [&](const AnyCall& call) {
      verdict = Offer(*program, call, when);
      return !verdict.ok();
    });
    if (verdict.ok()) return program;
    if (verdict.code() != ErrorCode::kUnsupported) return verdict;
    libraries().Forgive(verdict);
    if (refused.empty()) first_refusal = verdict;
    if (std::holds_alternative<CompiledCall>(*failed)) return first_refusal;
    refused.push_back(NameOf(*failed));
  }
}

Result<Program> Router::Find(const kit::KernelSpec& spec, const std::vector<KernelOperand>& operands) {
  Result<Program> first = FindOn(PathOf(spec), spec, operands, Compile::kNow);
  if (first.status().code() != ErrorCode::kUnsupported) return first;
  Result<Program> second = FindOn(OtherThan(PathOf(spec)), spec, operands, Compile::kNow);
  return second.status().code() == ErrorCode::kUnsupported ? std::move(first) : std::move(second);
}

Result<std::unique_ptr<kit::Instance>> Router::Instantiate(const kit::KernelSpec& spec, kit::Tensors tensors,
                                                           std::atomic<int64_t>& drawn) {
  const auto source = [this, &spec, &drawn](kit::Tensors shapes) {
    Result<Program> program = Find(spec, OperandsFor(spec, shapes));
    if (program.ok()) program->drawn = &drawn;
    return program;
  };
  return ascend::Instantiate(context_, compiler_, refusals_, source, tensors);
}

}  // namespace upflow::ascend
