// The small operators before and after a speech model: its bank of filters, and the alignment of its tokens.

#include "backends/cpu/native/families.h"
#include "backends/cpu/native/kernel.h"
#include "graph/ops/signal/mel_bank.h"
#include "graph/ops/signal/time_warping.h"

namespace upflow::cpu {
namespace {

class MelWeightMatrix final : public NativeKernel {
 public:
  using NativeKernel::NativeKernel;

  Status Run(const Call& call) const override {
    const auto number = [&](size_t input) { return LoadDouble(call.dtype(input), call.Input(input), 0); };
    const ops::MelBank bank{number(0), number(1), number(2), number(3), number(4)};
    UF_RETURN_IF_ERROR(bank.Check());
    const int64_t bins = call.output_dims(0)[0];
    const int64_t bands = call.output_dims(0)[1];
    Shares(host(), bands, 300 + 5 * static_cast<double>(bins)).ForEach([&](Interval share, uint32_t) {
      for (int64_t band = share.begin; band < share.end; ++band) {
        const ops::MelBank::Triangle triangle = bank.Band(band);
        for (int64_t bin = 0; bin < bins; ++bin)
          StoreDouble(call.output_dtype(0), call.Output(0), bin * bands + band, triangle.At(bin));
      }
    });
    return kit::CheckStop();
  }
};

class DynamicTimeWarping final : public NativeKernel {
 public:
  using NativeKernel::NativeKernel;

  Result<size_t> Prepare(const Operands& operands) const override { return operands.count(0) * sizeof(float); }

  Status Run(const Call& call) const override {
    const ops::WarpingPath path(call.Input<float>(0), call.dims(0).back(),
                                std::span(call.workspace<float>(), call.count(0)));
    UF_ASSIGN_OR_RETURN(void* result, call.Allocate(0, {{2, path.length()}}));
    if (result != nullptr) path.Store(static_cast<int32_t*>(result));
    return kit::CheckStop();
  }
};

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  if (NodeOf(spec).Is("MelWeightMatrix")) return std::make_unique<MelWeightMatrix>(spec, codegen);
  return std::make_unique<DynamicTimeWarping>(spec, codegen);
}

}  // namespace

const Family kSpeech = {
    .name = "speech", .ops = "MelWeightMatrix com.microsoft.DynamicTimeWarping", .claim = ClaimAlone, .make = Make};

}  // namespace upflow::cpu
