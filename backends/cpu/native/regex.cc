// RegexFullMatch, whose syntax ONNX defines as RE2's.

#include <re2/re2.h>

#include "backends/cpu/native/families.h"
#include "backends/cpu/native/kernel.h"
#include "graph/ops/text/text.h"

namespace upflow::cpu {
namespace {

class RegexFullMatch final : public NativeKernel {
 public:
  RegexFullMatch(const kit::KernelSpec& spec, const Codegen& codegen)
      : NativeKernel(spec, codegen), regex_(ops::As<ops::RegexFullMatch>(NodeOf(spec)).pattern, RE2::Quiet) {}

  Status CheckPattern() const {
    if (regex_.ok()) return Ok();
    return InvalidModel("\"{}\" is no regular expression in RE2's syntax: {}", regex_.pattern(), regex_.error());
  }

  Status Run(const Call& call) const override {
    Shares(host(), call.count(0), 200).ForEach([&](Interval share, uint32_t) {
      for (int64_t at = share.begin; at < share.end; ++at)
        call.Output<bool>(0)[at] = RE2::FullMatch(call.Input<StringRef>(0)[at].view(), regex_);
    });
    return kit::CheckStop();
  }

 private:
  RE2 regex_;
};

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  auto kernel = std::make_unique<RegexFullMatch>(spec, codegen);
  UF_RETURN_IF_ERROR(kernel->CheckPattern());
  return kernel;
}

}  // namespace

const Family kRegex = {.name = "regex", .ops = "RegexFullMatch", .claim = ClaimAlone, .make = Make};

}  // namespace upflow::cpu
