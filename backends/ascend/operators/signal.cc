// Fourier transforms: CANN's call for a real signal's frames, and else a product with the transform's matrix.

#include "graph/ops/signal/signal.h"

#include <algorithm>
#include <cmath>
#include <numbers>

#include "backends/ascend/cann/aclnn_math.h"
#include "backends/ascend/cann/aclnn_nn.h"
#include "backends/ascend/operators/operator.h"

namespace upflow::ascend {
namespace {

// The matrix grows with its square, and beyond it the CPU's FFT is the better way.
constexpr int64_t kLongestProduct = 2048;

struct Transform {
  int64_t length;
  int64_t kept;        // Points of the result.
  int64_t kept_parts;  // 1 for a real signal, from the first half of its spectrum.
  bool inverse = false;
};

// Exact at the quarter turns, so that a real signal's first and middle bins are real.
std::pair<double, double> CosineAndSine(int64_t step, int64_t steps) {
  const double angle = 2 * std::numbers::pi * static_cast<double>(step) / static_cast<double>(steps);
  if (4 * step % steps == 0) return {std::round(std::cos(angle)), std::round(std::sin(angle))};
  return {std::cos(angle), std::sin(angle)};
}

// [points * parts, kept * kept_parts]
Tensor MatrixOf(const Transform& transform, int64_t points, int64_t parts) {
  const auto [length, kept, kept_parts, inverse] = transform;
  std::vector<std::pair<double, double>> roots(length);
  for (int64_t step = 0; step < length; ++step) roots[step] = CosineAndSine(step, length);
  std::vector<double> entries;
  entries.reserve(points * parts * kept * kept_parts);
  for (int64_t row = 0; row < points * parts; ++row) {
    const int64_t point = row / parts;
    const bool has_mirror_image = kept_parts == 1 && point > 0 && 2 * point < length;
    const double scale = (has_mirror_image ? 2.0 : 1.0) / static_cast<double>(inverse ? length : 1);
    for (int64_t k = 0; k < kept; ++k) {
      const auto [cosine, sine] = roots[point * k % length];
      const double turned = inverse ? sine : -sine;
      entries.push_back(scale * (row % parts == 0 ? cosine : -turned));
      if (kept_parts == 2) entries.push_back(scale * (row % parts == 0 ? turned : cosine));
    }
  }
  return Tensor::FromDoubles(DType::kFloat32, {points * parts, kept * kept_parts}, entries);
}

// From [..., points, parts] to [..., kept, kept_parts]. Always in true float32: a spectrum needs its range.
Result<Array> Transformed(const Array& x, const Transform& transform) {
  Builder& builder = *x.builder;
  if (x.dtype != DType::kFloat32 || !builder.chip().has_float32_cube) {
    return Unsupported("the {} has no matrix product that keeps {}", builder.chip().name, x.dtype);
  }
  if (transform.length > kLongestProduct || x.count() == 0) {
    return Unsupported("a transform by a matrix takes 1 to {} points", kLongestProduct);
  }
  const int64_t axis = x.rank() - 2;
  const int64_t points =
      std::min(x.dims[axis], transform.kept_parts == 1 ? transform.length / 2 + 1 : transform.length);
  const int64_t parts = x.dims.back();
  Extents dims(x.dims.begin(), x.dims.end() - 2);
  const Array rows = Reshape(Slice(x, axis, 0, points), {CountOf(dims), points * parts});
  const Array y = builder.Temporary(x.dtype, {CountOf(dims), transform.kept * transform.kept_parts});
  builder.Call(UF_ACLNN(Matmul), {Contiguous(rows), builder.Constant(MatrixOf(transform, points, parts)), Out{y},
                                  int64_t{cann::kCubeKeepType}});
  dims.insert(dims.end(), {transform.kept, transform.kept_parts});
  return Reshape(y, std::move(dims));
}

Result<Array> Dft(const ops::Dft& dft, const Op& op) {
  const Array x = op[0];
  const auto listed = op.known(2) != nullptr ? std::optional(op.known(2)->IntAt(0)) : std::nullopt;
  UF_ASSIGN_OR_RETURN(const size_t place, ops::Dft::AxisOf(x.rank(), listed));
  const auto axis = static_cast<int64_t>(place);
  const int64_t kept = op.dims()[axis];
  const int64_t length = op.known(1) != nullptr         ? op.known(1)->IntAt(0)
                         : dft.one_sided && dft.inverse ? kept
                                                        : x.dims[axis];
  UF_ASSIGN_OR_RETURN(const Array y, Transformed(Widened(SwapAxes(x, axis, x.rank() - 2)),
                                                 {length, kept, op.dims().back(), dft.inverse}));
  return SwapAxes(y, axis, x.rank() - 2);
}

Result<Array> Stft(const Op& op) {
  constexpr AclnnFunction kStft = aclnn_detail::Describe<decltype(aclStftGetWorkspaceSize)>("aclStft");
  Builder& builder = op.builder();
  const Array signal = Contiguous(Widened(op[0]));
  const Array window = op[2] ? Widened(op[2]) : Array{};
  const int64_t batch = signal.dims[0];
  const int64_t samples = signal.dims[1];
  const int64_t parts = signal.rank() == 3 ? signal.dims[2] : 1;
  const int64_t length = window ? window.count() : op.known(3) != nullptr ? op.known(3)->IntAt(0) : samples;
  const int64_t hop = std::min(op.known(1)->IntAt(0), samples);
  const int64_t frames = op.dims()[1];
  const int64_t bins = op.dims()[2];
  if (parts == 1 && builder.Has(kStft)) {
    const Array y = builder.Temporary(signal.dtype, {batch, bins, frames, 2});
    builder.Call(kStft, {Reshape(signal, {batch, samples}), window, Out{y}, length, hop, length, /*normalized=*/false,
                         /*onesided=*/bins < length, /*returnComplex=*/false});
    return SwapAxes(y, 1, 2);
  }
  Array framed = signal;
  framed.dims = {batch, frames, length, parts};
  framed.strides = {samples * parts, hop * parts, parts, 1};
  framed = Contiguous(framed);
  return Transformed(window ? framed * AlongAxis(window, 2, 4) : framed,
                     {.length = length, .kept = bins, .kept_parts = 2});
}

constexpr Operator kOperators[] = {{.name = "DFT", .lower = Parsed<Dft>, .types = kCubeFloats}, {"STFT", Stft}};

}  // namespace

std::span<const Operator> SignalOperators() { return kOperators; }

}  // namespace upflow::ascend
