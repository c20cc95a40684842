#include <cmath>
#include <numbers>

#include "backends/ascend/cann/aclnn_math.h"
#include "backends/ascend/emulator/aclnn/operator.h"
#include "backends/ascend/emulator/math/movement.h"

namespace upflow::emulator {
namespace {

// [batch, bins, frames, 2]
Value Spectra(const Value& signal, const Value& window, int64_t hop, int64_t bins) {
  const int64_t batch = signal.dim(0);
  const int64_t samples = signal.dim(1);
  const int64_t length = window.count();
  const int64_t frames = (samples - length) / hop + 1;
  const auto kernel = [=](Operands in, Cell* out) {
    const Cells x = in[0].ReadAll();
    const Cells weights = in[1].ReadAll();
    std::vector<double> cosines(length);
    std::vector<double> sines(length);
    for (int64_t k = 0; k < length; ++k) {
      cosines[k] = std::cos(2 * std::numbers::pi * k / length);
      sines[k] = std::sin(2 * std::numbers::pi * k / length);
    }
    for (int64_t at = 0; at < batch * bins * frames; ++at, out += 2) {
      const Cell* frame = &x[at / (bins * frames) * samples + at % frames * hop];
      const int64_t bin = at / frames % bins;
      out[0].real = out[1].real = 0;
      for (int64_t k = 0; k < length; ++k) {
        out[0].real += frame[k].real * weights[k].real * cosines[bin * k % length];
        out[1].real -= frame[k].real * weights[k].real * sines[bin * k % length];
      }
    }
    return Ok();
  };
  return Compute(signal.type(), {batch, bins, frames, 2}, {signal, window}, Value::kArithmetic | Value::kNeedsWorkspace,
                 kernel);
}

UF_ACLNN(aclStft, "f32 f64",
         [](DenseIn signal, OptionalDenseIn window, DenseOut out, int64_t length, int64_t hop, int64_t window_length,
            bool normalizes, bool one_sided, bool is_complex) {
           if (signal.rank() != 2 || window_length != length || normalizes || is_complex) {
             return Unsupported("the emulator takes a batch and a whole window, and gives plain real pairs");
           }
           UF_EMU_REQUIRE(hop > 0 && length > 0 && length <= signal.dim(1), "nFft {} and hopLength {} do not suit {}",
                          length, hop, Show(signal.dims()));
           UF_RETURN_IF_ERROR(RequireLike("the window", window, signal.type(), {length}));
           const Value ones = Broadcast(Value::Constant(signal.type(), {}, {Cell{1}}), {length});
           return out.Is(Spectra(signal, window ? Value(window) : ones, hop, one_sided ? length / 2 + 1 : length));
         });

}  // namespace
}  // namespace upflow::emulator
