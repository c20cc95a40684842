// ReverseSequence. Threads take rows: one step of one item.

#include <cstring>

#include "backends/cpu/native/families.h"
#include "backends/cpu/native/kernel.h"
#include "graph/ops/movement/rearrange.h"

namespace upflow::cpu {
namespace {

class ReverseSequence final : public NativeKernel {
 public:
  ReverseSequence(const kit::KernelSpec& spec, const Codegen& codegen)
      : NativeKernel(spec, codegen), is_time_first_(ops::As<ops::ReverseSequence>(NodeOf(spec)).time_axis == 0) {}

  Status Run(const Call& call) const override {
    const ExtentsView dims = call.dims(0);
    const int64_t steps = dims[is_time_first_ ? 0 : 1];
    for (int64_t item = 0; item < call.count(1); ++item) {
      if (const int64_t length = call.IntAt(1, item); length < 0 || length > steps)
        return OutOfRange("sequence_lens[{}] is {}, but must be 0 to {}", item, length, steps);
    }
    if (call.count(0) == 0) return Ok();
    const size_t row_size = CountOf(dims.subspan(2)) * SizeOf(call.dtype(0));
    const int64_t rows_per_step = is_time_first_ ? dims[1] : 1;
    Shares(host(), dims[0] * dims[1], 10 + 0.1 * static_cast<double>(row_size)).ForEach([&](Interval rows, uint32_t) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        const int64_t step = is_time_first_ ? row / dims[1] : row % dims[1];
        const int64_t length = call.IntAt(1, is_time_first_ ? row % dims[1] : row / dims[1]);
        const int64_t source = step < length ? row + (length - 1 - 2 * step) * rows_per_step : row;
        std::memcpy(call.Output(0) + row * row_size, call.Input(0) + source * row_size, row_size);
      }
    });
    return kit::CheckStop();
  }

 private:
  bool is_time_first_;
};

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  return std::make_unique<ReverseSequence>(spec, codegen);
}

}  // namespace

const Family kReversal = {.name = "reversal", .ops = "ReverseSequence", .claim = ClaimAlone, .make = Make};

}  // namespace upflow::cpu
