#include "graph/ops/signal/signal.h"

#include <algorithm>
#include <cmath>
#include <memory>
#include <utility>

#include "backends/reference/elements.h"
#include "backends/reference/families.h"
#include "backends/reference/fourier.h"
#include "graph/ops/axes.h"
#include "graph/ops/signal/mel_bank.h"

namespace upflow::reference {
namespace {

Complex LoadComplex(const Tensor& tensor, int64_t index, int64_t parts) {
  return {tensor.DoubleAt(index * parts), parts == 2 ? tensor.DoubleAt(index * 2 + 1) : 0};
}

Status Dft(const ops::Dft& op, FourierCache& cache, Call& call) {
  const Tensor& input = call.input(0);
  const Extents& dims = call.output(0).dims();
  const auto listed = call.has_input(2) ? std::optional(call.input(2).IntAt(0)) : std::nullopt;
  UF_ASSIGN_OR_RETURN(const size_t axis, ops::Dft::AxisOf(input.rank(), listed));
  const auto [outers, given, inners] = ops::SplitAt(ExtentsView(input.dims()).first(input.rank() - 1), axis);
  const int64_t kept = dims[axis];
  const bool gives_real = op.one_sided && op.inverse;
  const int64_t length = call.has_input(1) ? call.input(1).IntAt(0) : gives_real ? kept : given;
  const std::shared_ptr<const FourierTransform> transform = cache.Get(length);
  Doubles result(call.output(0).count());
  for (int64_t outer = 0; outer < outers; ++outer) {
    for (int64_t inner = 0; inner < inners; ++inner) {
      Signal signal(length);
      for (int64_t k = 0; k < std::min(given, length); ++k)
        signal[k] = LoadComplex(input, (outer * given + k) * inners + inner, input.dims().back());
      for (int64_t k = length / 2 + 1; gives_real && k < length; ++k) signal[k] = std::conj(signal[length - k]);
      signal = op.inverse ? transform->Inverse(std::move(signal)) : transform->Forward(std::move(signal));
      for (int64_t k = 0; k < kept; ++k) {
        double* parts = &result[((outer * kept + k) * inners + inner) * dims.back()];
        parts[0] = signal[k].real();
        if (!gives_real) parts[1] = signal[k].imag();
      }
    }
  }
  call.StoreOutput(0, result);
  return Ok();
}

Result<Run> PrepareDft(const Node& node, DType /*input*/) {
  return [op = ops::As<ops::Dft>(node), cache = std::make_shared<FourierCache>()](Call& call) {
    return Dft(op, *cache, call);
  };
}

Status Stft(FourierCache& cache, Call& call) {
  const Tensor& input = call.input(0);
  const Extents& dims = call.output(0).dims();
  const int64_t samples = input.dims()[1];
  const int64_t parts = input.rank() == 3 ? input.dims()[2] : 1;
  const Doubles window =
      call.has_input(2) ? ToDoubles(call.input(2)) : Doubles(call.has_input(3) ? call.input(3).IntAt(0) : samples, 1);
  const std::shared_ptr<const FourierTransform> transform = cache.Get(window.size());
  Doubles result;
  Signal frame(window.size());
  for (int64_t item = 0; item < dims[0]; ++item) {
    for (int64_t index = 0; index < dims[1]; ++index) {
      const int64_t first = item * samples + index * call.input(1).IntAt(0);
      for (size_t k = 0; k < frame.size(); ++k) frame[k] = window[k] * LoadComplex(input, first + k, parts);
      const Signal spectrum = transform->Forward(frame);
      for (int64_t k = 0; k < dims[2]; ++k) result.insert(result.end(), {spectrum[k].real(), spectrum[k].imag()});
    }
  }
  call.StoreOutput(0, result);
  return Ok();
}

Result<Run> PrepareStft(const Node& /*node*/, DType /*input*/) {
  return [cache = std::make_shared<FourierCache>()](Call& call) { return Stft(*cache, call); };
}

Status MelWeightMatrix(Call& call) {
  const int64_t bins = call.output(0).dims()[0];
  const int64_t bands = call.output(0).dims()[1];
  const auto number = [&](size_t input) { return call.input(input).DoubleAt(0); };
  const ops::MelBank bank{number(0), number(1), number(2), number(3), number(4)};
  UF_RETURN_IF_ERROR(bank.Check());
  Doubles result(bins * bands);
  for (int64_t band = 0; band < bands; ++band) {
    const ops::MelBank::Triangle triangle = bank.Band(band);
    for (int64_t bin = 0; bin < bins; ++bin) result[bin * bands + band] = triangle.At(bin);
  }
  call.StoreOutput(0, result);
  return Ok();
}

constexpr KernelDef kKernels[] = {{"DFT", PrepareDft}, {"STFT", PrepareStft}, {"MelWeightMatrix", MelWeightMatrix}};

}  // namespace

std::span<const KernelDef> SignalKernels() { return kKernels; }

}  // namespace upflow::reference
