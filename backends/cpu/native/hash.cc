#include "graph/ops/ml/hash.h"

#include "backends/cpu/native/families.h"
#include "backends/cpu/native/kernel.h"

namespace upflow::cpu {
namespace {

class MurmurHash3 final : public NativeKernel {
 public:
  MurmurHash3(const kit::KernelSpec& spec, const Codegen& codegen)
      : NativeKernel(spec, codegen), op_(ops::As<ops::MurmurHash3>(NodeOf(spec))) {}

  Status Run(const Call& call) const override {
    Shares(host(), call.count(0), 10).ForEach([&](Interval share, uint32_t) {
      for (int64_t at = share.begin; at < share.end; ++at)
        call.Output<uint32_t>(0)[at] = op_.HashOf(call.dtype(0), call.Input(0), at);
    });
    return kit::CheckStop();
  }

 private:
  ops::MurmurHash3 op_;
};

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  return std::make_unique<MurmurHash3>(spec, codegen);
}

}  // namespace

const Family kHash = {.name = "hash", .ops = "com.microsoft.MurmurHash3", .claim = ClaimAlone, .make = Make};

}  // namespace upflow::cpu
