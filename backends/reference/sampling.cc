#include "graph/ops/image/sampling.h"

#include <algorithm>
#include <cmath>

#include "backends/reference/families.h"
#include "backends/reference/numerics.h"
#include "backends/reference/stop.h"
#include "graph/ops/image/regions.h"
#include "graph/ops/image/resize.h"

namespace upflow::reference {
namespace {

using Tap = ops::Resize::Tap;
using Taps = Scratch<Tap>;
using Mode = ops::GridSample::Mode;
using Padding = ops::GridSample::Padding;

constexpr ops::GridSample kLinearWithZeros{Mode::kLinear, Padding::kZeros};
// Beyond this, a coordinate has no fraction left to interpolate by.
constexpr double kFarAway = 0x1p52;

ExtentsView Spatial(const Tensor& tensor) { return ExtentsView(tensor.dims()).subspan(2); }

// Brings a coordinate into the image, unless what lies outside is zero.
double Confine(const ops::GridSample& op, double x, int64_t extent) {
  if (op.padding == Padding::kZeros) return x;
  if (op.padding == Padding::kReflection && extent > 1) {
    const double edge = op.align_corners ? 0 : -0.5;
    x = edge + std::abs(std::remainder(x - edge, 2 * (extent - 1 - 2 * edge)));
  }
  return std::clamp<double>(x, 0, extent - 1);
}

Taps TapsAlong(const ops::GridSample& op, double x, int64_t extent) {
  if (std::isnan(x)) return extent == 0 ? Taps() : Taps{{0, x}};
  x = std::clamp(x, -kFarAway, kFarAway);
  if (op.mode != Mode::kCubic) x = Confine(op, x, extent);
  Taps taps;
  const auto add = [&](double position, double weight) {
    position = Confine(op, position, extent);
    if (position >= 0 && position < extent && weight != 0) taps.push_back({static_cast<int64_t>(position), weight});
  };
  const double below = std::floor(x);
  if (op.mode == Mode::kNearest) {
    add(std::nearbyint(x), 1);
  } else if (op.mode == Mode::kLinear) {
    add(below, below + 1 - x);
    add(below + 1, x - below);
  } else {
    for (const int step : {-1, 0, 1, 2}) add(below + step, ops::CubicWeight(below + step - x, -0.75));
  }
  return taps;
}

// The offsets within one channel, and their weights, that give the value at `point`.
Taps TapsAt(const ops::GridSample& op, std::span<const double> point, ExtentsView extents) {
  Taps taps = {{0, 1}};
  for (size_t axis = 0; axis < extents.size(); ++axis) {
    Taps longer;
    for (const Tap& along : TapsAlong(op, point[axis], extents[axis])) {
      for (const Tap& tap : taps)
        longer.push_back({tap.index * extents[axis] + along.index, tap.weight * along.weight});
    }
    taps = std::move(longer);
  }
  return taps;
}

// An input [N, C, ...].
class Image {
 public:
  explicit Image(const Tensor& tensor)
      : values_(ToDoubles(tensor)), channels_(tensor.dims()[1]), pixels_(CountOf(Spatial(tensor))) {}

  int64_t channels() const { return channels_; }
  double At(int64_t item, int64_t channel, int64_t pixel) const {
    return values_[(item * channels_ + channel) * pixels_ + pixel];
  }
  double Sample(int64_t item, int64_t channel, const Taps& taps) const {
    CountWork(std::ssize(taps));
    double sum = 0;
    for (const auto& [pixel, weight] : taps) sum += weight * At(item, channel, pixel);
    return sum;
  }

 private:
  Doubles values_;
  int64_t channels_;
  int64_t pixels_;
};

Status GridSample(const ops::GridSample& op, Call& call) {
  const Image image(call.input(0));
  const ExtentsView extents = Spatial(call.input(0));
  const int64_t points = CountOf(Spatial(call.output(0)));
  Doubles result(call.output(0).count());
  Doubles point(extents.size());
  int64_t next = 0;
  for (int64_t item = 0; item < call.output(0).dims()[0]; ++item) {
    for (int64_t index = 0; index < points; ++index) {
      // The grid lists the last axis first.
      for (size_t axis = extents.size(); axis-- > 0;) {
        const double fraction = (call.input(1).DoubleAt(next++) + 1) / 2;
        const double x = op.align_corners ? fraction * (extents[axis] - 1) : fraction * extents[axis] - 0.5;
        // A float32 grid can only hit a tie to its own precision.
        point[axis] = op.mode == Mode::kNearest ? static_cast<float>(x) : x;
      }
      const Taps taps = TapsAt(op, point, extents);
      for (int64_t channel = 0; channel < image.channels(); ++channel) {
        result[(item * image.channels() + channel) * points + index] = image.Sample(item, channel, taps);
      }
    }
  }
  call.StoreOutput(0, result);
  return Ok();
}

Status AffineGrid(const ops::AffineGrid& op, Call& call) {
  const Extents& dims = call.output(0).dims();
  const int64_t rank = dims.back();
  const Doubles theta = ToDoubles(call.input(0));
  Doubles result;
  Doubles point(rank + 1, 1);  // Homogeneous, and with the last axis first.
  Extents position(rank + 1);
  do {
    for (int64_t axis = 0; axis < rank; ++axis) {
      const double x = position[rank - axis];
      const int64_t extent = dims[rank - axis];
      // A lone pixel lies in the middle, as in PyTorch.
      point[axis] = 2 * (op.align_corners && extent > 1 ? x / (extent - 1) : (x + 0.5) / extent) - 1;
    }
    for (int64_t row = 0; row < rank; ++row)
      result.push_back(Dot(&theta[(position[0] * rank + row) * (rank + 1)], point.data(), rank + 1));
  } while (Advance(position, ExtentsView(dims).first(rank + 1)));
  call.StoreOutput(0, result);
  return Ok();
}

// One bin along one axis of a region.
struct Bin {
  int64_t samples;
  Taps taps;  // Of all the samples. Those beyond the image, which may be thousands, share one of no weight.
};

Scratch<Bin> BinsOf(const ops::RoiAlign& op, double start, double end, int64_t bin_count, int64_t extent) {
  // In float32, because the number of samples jumps where a bin is a whole number of pixels.
  const float length = static_cast<float>(end) - static_cast<float>(start);
  const float bin_size = (op.half_pixel ? length : std::max(length, 1.0F)) / bin_count;
  const int64_t count = op.sampling_ratio > 0 ? op.sampling_ratio : static_cast<int64_t>(std::ceil(bin_size));
  Scratch<Bin> bins(bin_count, {.samples = count});
  for (int64_t bin = 0; bin < bin_count; ++bin) {
    Taps& taps = bins[bin].taps;
    // A region may reach any distance beyond the image, so only the samples near that are visited.
    const auto sample_at = [&](double x) {
      return static_cast<int64_t>(std::clamp<double>(((x - start) / bin_size - bin) * count, 0, count));
    };
    const bool is_long = op.sampling_ratio == 0 && count > extent;
    const int64_t past_image = is_long ? sample_at(extent + 2) : count;
    for (int64_t sample = is_long ? sample_at(-3) : 0; sample < past_image; ++sample) {
      CountWork(1);
      const double x = start + (bin + (sample + 0.5) / count) * bin_size;
      if (x < -1 || x > extent) continue;
      const double inside = std::clamp<double>(x, 0, extent - 1);
      const auto below = static_cast<int64_t>(inside);
      taps.insert(taps.end(), {{below, below + 1 - inside}, {std::min(below + 1, extent - 1), inside - below}});
    }
    if (std::ssize(taps) < 2 * count) taps.push_back({0, 0});
  }
  return bins;
}

Status RoiAlign(const ops::RoiAlign& op, Call& call) {
  const Image image(call.input(0));
  const ExtentsView extents = Spatial(call.input(0));
  Doubles corners = ToDoubles(call.input(1));
  for (double& x : corners) x = static_cast<float>(x * op.spatial_scale) - (op.half_pixel ? 0.5 : 0);
  Doubles result;
  for (int64_t region = 0; region < call.input(2).count(); ++region) {
    const int64_t item = call.input(2).IntAt(region);
    const std::span box(&corners[region * 4], 4);
    UF_RETURN_IF_ERROR(ops::CheckRegion(region, item, box, call.input(0).dims()[0]));
    const Scratch<Bin> row_bins = BinsOf(op, box[1], box[3], op.height, extents[0]);
    const Scratch<Bin> column_bins = BinsOf(op, box[0], box[2], op.width, extents[1]);
    // As ONNX defines it, the maximum is over the weighted pixels, not over the interpolated samples.
    const auto pool = [&](int64_t channel, const Bin& rows, const Bin& columns) {
      if (rows.taps.empty() || columns.taps.empty()) return 0.0;
      double sum = 0;
      double highest = -HUGE_VAL;
      for (const Tap& y : rows.taps) {
        CountWork(std::ssize(columns.taps));
        for (const Tap& x : columns.taps) {
          const double term = y.weight * x.weight * image.At(item, channel, y.index * extents[1] + x.index);
          sum += term;
          highest = std::max(highest, term);
        }
      }
      return op.takes_maximum ? highest : sum / rows.samples / columns.samples;
    };
    for (int64_t channel = 0; channel < image.channels(); ++channel) {
      for (const Bin& rows : row_bins) {
        for (const Bin& columns : column_bins) result.push_back(pool(channel, rows, columns));
      }
    }
  }
  call.StoreOutput(0, result);
  return Ok();
}

Status MaxRoiPool(const ops::MaxRoiPool& op, Call& call) {
  const Image image(call.input(0));
  const ExtentsView extents = Spatial(call.input(0));
  const Extents& dims = call.output(0).dims();
  Doubles regions = ToDoubles(call.input(1));
  for (int64_t region = 0; region < dims[0]; ++region) {
    const std::span box(&regions[region * 5 + 1], 4);
    for (double& x : box) x = std::round(static_cast<float>(x * op.spatial_scale));
    UF_RETURN_IF_ERROR(ops::CheckRegion(region, regions[region * 5], box, call.input(0).dims()[0]));
  }
  Doubles result;
  Extents at(4);
  do {
    const double* region = &regions[at[0] * 5];
    const auto [top, bottom] = ops::BinPixels(region[2], region[4], at[2], dims[2], extents[0]);
    const auto [left, right] = ops::BinPixels(region[1], region[3], at[3], dims[3], extents[1]);
    double highest = top < bottom && left < right ? -HUGE_VAL : 0;
    for (int64_t y = top; y < bottom; ++y) {
      CountWork(right - left);
      for (int64_t x = left; x < right; ++x)
        highest = std::max(highest, image.At(static_cast<int64_t>(region[0]), at[1], y * extents[1] + x));
    }
    result.push_back(highest);
  } while (Advance(at, dims));
  call.StoreOutput(0, result);
  return Ok();
}

int64_t TapPosition(const ops::WindowAxis& axis, int64_t output, int64_t tap) {
  return output * axis.stride + tap * axis.dilation - axis.pad_begin;
}

// What the window at one output pixel sees, as [channel, tap].
Doubles DeformedWindow(const Call& call, const Image& image, const ops::Window& window, int64_t offset_groups,
                       int64_t item, ExtentsView position, int64_t pixel) {
  const std::vector<ops::WindowAxis> axes = window.Resolve(call.input(0).dims());
  const int64_t pixels = CountOf(Spatial(call.output(0)));
  const int64_t tap_count = CountOf(window.kernel);
  const int64_t channels = image.channels() / offset_groups;
  Doubles seen(image.channels() * tap_count);
  Doubles point(axes.size());
  Extents tap_position(axes.size());
  for (int64_t group = 0; group < offset_groups; ++group) {
    for (int64_t tap = 0; tap < tap_count; ++tap, Advance(tap_position, window.kernel)) {
      const int64_t plane = (item * offset_groups + group) * tap_count + tap;
      for (size_t axis = 0; axis < axes.size(); ++axis) {
        point[axis] = TapPosition(axes[axis], position[axis], tap_position[axis]) +
                      call.input(2).DoubleAt((plane * axes.size() + axis) * pixels + pixel);
      }
      const Taps taps = TapsAt(kLinearWithZeros, point, Spatial(call.input(0)));
      const double mask = call.has_input(4) ? call.input(4).DoubleAt(plane * pixels + pixel) : 1;
      for (int64_t channel = group * channels; channel < (group + 1) * channels; ++channel) {
        seen[channel * tap_count + tap] = mask * image.Sample(item, channel, taps);
      }
    }
  }
  return seen;
}

Status DeformConv(const ops::DeformConv& deform, Call& call) {
  const Tensor& out = call.output(0);
  UF_ASSIGN_OR_RETURN(const ops::Conv op, deform.conv.For(call.input(1).dims()));
  const Image image(call.input(0));
  const Doubles weights = ToDoubles(call.input(1));
  const int64_t filters = out.dims()[1];
  const int64_t depth = call.input(1).count() / filters;
  const int64_t pixels = CountOf(Spatial(out));
  Doubles result(out.count());
  Extents position(op.window.rank());
  for (int64_t item = 0; item < out.dims()[0]; ++item) {
    for (int64_t pixel = 0; pixel < pixels; ++pixel, Advance(position, Spatial(out))) {
      const Doubles seen = DeformedWindow(call, image, op.window, deform.offset_groups, item, position, pixel);
      for (int64_t filter = 0; filter < filters; ++filter) {
        const int64_t group = filter / (filters / op.group);
        result[(item * filters + filter) * pixels + pixel] =
            Dot(weights.data() + filter * depth, seen.data() + group * depth, depth) +
            (call.has_input(3) ? call.input(3).DoubleAt(filter) : 0);
      }
    }
  }
  call.StoreOutput(0, result);
  return Ok();
}

Status Col2Im(const ops::Col2Im& op, Call& call) {
  const Tensor& columns = call.input(0);
  const Tensor& out = call.output(0);
  UF_ASSIGN_OR_RETURN(const ops::Window window, op.window.Completed(call.input(2).ToInts()));
  const std::vector<ops::WindowAxis> axes = window.Resolve(out.dims());
  // The columns as [N * C, tap..., block...].
  Extents view = {out.dims()[0] * out.dims()[1]};
  view.insert(view.end(), window.kernel.begin(), window.kernel.end());
  for (const ops::WindowAxis& axis : axes) view.push_back(axis.output);
  Doubles sums(out.count());
  Extents at(view.size());
  for (int64_t index = 0; index < columns.count(); ++index, Advance(at, view)) {
    int64_t offset = at[0];
    for (size_t axis = 0; axis < axes.size() && offset >= 0; ++axis) {
      const int64_t x = TapPosition(axes[axis], at[1 + axes.size() + axis], at[1 + axis]);
      offset = x >= 0 && x < axes[axis].input ? offset * axes[axis].input + x : -1;
    }
    if (offset >= 0) sums[offset] += columns.DoubleAt(index);
  }
  call.StoreOutput(0, sums);
  return Ok();
}

constexpr KernelDef kKernels[] = {
    {"GridSample", Parsed<GridSample>}, {"AffineGrid", Parsed<AffineGrid>}, {"RoiAlign", Parsed<RoiAlign>},
    {"MaxRoiPool", Parsed<MaxRoiPool>}, {"DeformConv", Parsed<DeformConv>}, {"Col2Im", Parsed<Col2Im>},
};

}  // namespace

std::span<const KernelDef> SamplingKernels() { return kKernels; }

}  // namespace upflow::reference
