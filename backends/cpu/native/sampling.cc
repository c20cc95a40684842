// GridSample, the AffineGrid that often feeds it, and RoiAlign, in float32.

#include "graph/ops/image/sampling.h"

#include <algorithm>
#include <array>
#include <cmath>

#include "backends/cpu/compiler/native/sampling.h"
#include "backends/cpu/native/families.h"
#include "backends/cpu/native/kernel.h"
#include "graph/ops/image/regions.h"

namespace upflow::cpu {
namespace {

GridSampleCode CodeFor(const Graph& graph, const Node& node) {
  using enum ops::GridSample::Mode;
  const auto op = ops::As<ops::GridSample>(node);
  return {.axes = static_cast<int32_t>(graph.type(node.inputs[0]).rank()) - 2,
          .taps_per_axis = op.mode == kNearest  ? 1
                           : op.mode == kLinear ? 2
                                                : 4,
          .padding = op.padding == ops::GridSample::Padding::kZeros    ? GridSampleCode::Padding::kZeros
                     : op.padding == ops::GridSample::Padding::kBorder ? GridSampleCode::Padding::kBorder
                                                                       : GridSampleCode::Padding::kReflection,
          .align_corners = op.align_corners};
}

class GridSample final : public NativeKernel {
 public:
  GridSample(const kit::KernelSpec& spec, Codegen& codegen, GridSampleCode code)
      : NativeKernel(spec, codegen), taps_(code.taps()) {
    const Dim& width = spec.graph.type(NodeOf(spec).inputs[0]).shape->back();
    const bool is_linear = code.taps_per_axis == 2;
    if (!is_linear || !width.is_static() || width == 1) one_by_one_ = codegen.Code(code);
    code.in_pairs = true;
    if (is_linear) in_pairs_ = codegen.Code(code);
  }

  Result<size_t> Prepare(const Operands& operands) const override {
    const int64_t pixels = CountOf(operands.dims(0).subspan(2));
    if (pixels > INT32_MAX) return Unsupported("an image has {} pixels, which 32 bits cannot number", pixels);
    return SharesOf(operands).threads() * scratch_floats() * sizeof(float);
  }

  Status Run(const Call& call) const override {
    const ExtentsView extents = call.dims(0).subspan(2);
    GridSampleArguments sizes{.channels = call.dims(0)[1], .pixels = CountOf(extents), .points = PointsOf(call)};
    std::ranges::reverse_copy(extents, sizes.extents);
    const EntryPoint code = in_pairs_ != nullptr && extents.back() > 1 ? in_pairs_ : one_by_one_;
    const int64_t blocks = PiecesOf(sizes.points, kBlock);
    SharesOf(call).ForEach([&](Interval share, uint32_t worker) {
      GridSampleArguments arguments = sizes;
      arguments.scratch = call.workspace<float>() + worker * scratch_floats();
      for (int64_t block = share.begin; block < share.end; ++block) {
        const int64_t item = block / blocks;
        const int64_t first = block % blocks * kBlock;
        arguments.image = call.Input<float>(0) + item * sizes.channels * sizes.pixels;
        arguments.grid = call.Input<float>(1) + item * sizes.points * std::ssize(extents);
        arguments.result = call.Output<float>(0) + item * sizes.channels * sizes.points;
        code(&arguments, first, std::min(first + kBlock, sizes.points));
      }
    });
    return Ok();
  }

 private:
  static constexpr int64_t kBlock = GridSampleCode::kBlock;

  int64_t scratch_floats() const { return 2 * taps_ * kBlock; }
  static int64_t PointsOf(const Operands& operands) { return CountOf(operands.output_dims(0).subspan(2)); }
  Shares SharesOf(const Operands& operands) const {
    const int64_t points = PointsOf(operands);
    return {host(), operands.dims(0)[0] * PiecesOf(points, kBlock),
            0.3 * std::min(points, kBlock) * taps_ * (operands.dims(0)[1] + 2)};
  }

  int64_t taps_;
  EntryPoint one_by_one_ = nullptr;
  EntryPoint in_pairs_ = nullptr;
};

class AffineGrid final : public NativeKernel {
 public:
  AffineGrid(const kit::KernelSpec& spec, const Codegen& codegen)
      : NativeKernel(spec, codegen), align_corners_(ops::As<ops::AffineGrid>(NodeOf(spec)).align_corners) {}

  // Along a row, each coordinate changes by a fixed step.
  Status Run(const Call& call) const override {
    const ExtentsView dims = call.output_dims(0);
    const int64_t axes = dims.back();
    const int64_t width = dims[axes];
    Shares(host(), CountOf(dims.first(axes)), 30.0 + width * axes).ForEach([&](Interval rows, uint32_t) {
      for (int64_t row = rows.begin; row < rows.end; ++row) {
        for (int64_t coordinate = 0; coordinate < axes; ++coordinate) {
          const int64_t item = row / CountOf(dims.subspan(1, axes - 1));
          const float* theta = call.Input<float>(0) + (item * axes + coordinate) * (axes + 1);
          double start = theta[axes] + theta[0] * Normalized(0, width);
          for (int64_t axis = 1, rest = row; axis < axes; rest /= dims[axes - axis++])
            start += theta[axis] * Normalized(rest % dims[axes - axis], dims[axes - axis]);
          const double step = theta[0] * (Normalized(1, width) - Normalized(0, width));
          float* result = call.Output<float>(0) + row * width * axes + coordinate;
          for (int64_t x = 0; x < width; ++x) result[x * axes] = start + x * step;
        }
      }
    });
    return Ok();
  }

 private:
  // A lone pixel lies in the middle, as in PyTorch.
  double Normalized(double x, int64_t extent) const {
    return 2 * (align_corners_ && extent > 1 ? x / (extent - 1) : (x + 0.5) / extent) - 1;
  }

  bool align_corners_;
};

// One axis of one region.
class RegionAxis {
 public:
  RegionAxis(const ops::RoiAlign& op, double start, double end, int64_t bins, int64_t extent, int64_t stride)
      : op_(op), start_(start), extent_(extent), stride_(stride) {
    // In float32, because the number of samples jumps where a bin is a whole number of pixels.
    const float length = static_cast<float>(end) - static_cast<float>(start);
    bin_size_ = (op.half_pixel ? length : std::max(length, 1.0F)) / bins;
    samples_ = op.sampling_ratio > 0 ? op.sampling_ratio : static_cast<int64_t>(std::ceil(bin_size_));
  }

  // Samples that the model does not count lie over half a pixel apart, unless there is only one.
  static int64_t MostTaps(const ops::RoiAlign& op, int64_t extent) {
    return 2 * std::max(op.sampling_ratio, 2 * extent + 8) + 1;
  }

  // Gives their number.
  int64_t WriteTaps(int64_t bin, BinTap* taps) const {
    if (samples_ <= 0) return 0;
    // A region may reach any distance beyond the image, so only the samples near that are visited.
    const auto sample_at = [&](double x) {
      return static_cast<int64_t>(std::clamp<double>(((x - start_) / bin_size_ - bin) * samples_, 0, samples_));
    };
    const Interval near =
        op_.sampling_ratio > 0 ? Interval{0, samples_} : Interval{sample_at(-3), sample_at(extent_ + 3)};
    int64_t count = 0;
    int64_t inside = 0;
    const auto add = [&](int64_t pixel, double weight) {
      // For a sum, neighbouring samples share their pixels.
      BinTap* same = std::find_if(taps + std::max<int64_t>(op_.takes_maximum ? count : count - 2, 0), taps + count,
                                  [&](const BinTap& tap) { return tap.offset == pixel * stride_; });
      if (same == taps + count) taps[count++] = {pixel * stride_, 0};
      same->weight += op_.takes_maximum ? weight : weight / samples_;
    };
    for (int64_t sample = near.begin; sample < near.end; ++sample) {
      const double x = start_ + (bin + (sample + 0.5) / samples_) * bin_size_;
      if (x < -1 || x > extent_) continue;
      const double clamped = std::clamp<double>(x, 0, extent_ - 1);
      const auto below = static_cast<int64_t>(clamped);
      add(below, below + 1 - clamped);
      add(std::min(below + 1, extent_ - 1), clamped - below);
      ++inside;
    }
    // Samples beyond the image are zeros, which a maximum sees.
    if (inside < samples_ && op_.takes_maximum) taps[count++] = {0, 0};
    return count;
  }

 private:
  const ops::RoiAlign& op_;
  double start_;
  int64_t extent_;
  int64_t stride_;
  float bin_size_;
  int64_t samples_;  // In each bin.
};

// Channels-last, so that each tap is a run of whole vectors.
class RoiAlign final : public NativeKernel {
 public:
  RoiAlign(const kit::KernelSpec& spec, Codegen& codegen)
      : NativeKernel(spec, codegen),
        op_(ops::As<ops::RoiAlign>(NodeOf(spec))),
        code_(codegen.Code(PoolBinCode{op_.takes_maximum})) {}

  Result<size_t> Prepare(const Operands& operands) const override {
    return SharesOf(operands).threads() * 2 * MostTaps(operands) * sizeof(BinTap);
  }

  Status Run(const Call& call) const override {
    for (int64_t region = 0; region < call.count(2); ++region) {
      UF_RETURN_IF_ERROR(ops::CheckRegion(region, call.IntAt(2, region), CornersOf(call, region), call.dims(0)[0]));
    }
    SharesOf(call).ForEach([&](Interval rows, uint32_t worker) {
      BinTap* taps = call.workspace<BinTap>() + worker * 2 * MostTaps(call);
      for (int64_t row = rows.begin; row < rows.end; ++row) PoolRow(call, row, taps, taps + MostTaps(call));
    });
    return Ok();
  }

 private:
  int64_t MostTaps(const Operands& operands) const {
    return RegionAxis::MostTaps(op_, std::max(operands.dims(0)[2], operands.dims(0)[3]));
  }
  // An item is one row of the bins of one region.
  Shares SharesOf(const Operands& operands) const {
    return {host(), operands.count(2) * op_.height, op_.width * (50.0 + operands.dims(0)[1])};
  }

  std::array<double, 4> CornersOf(const Call& call, int64_t region) const {
    std::array<double, 4> corners{};
    std::transform(call.Input<float>(1) + 4 * region, call.Input<float>(1) + 4 * region + 4, corners.begin(),
                   [&](float x) { return x * op_.spatial_scale - (op_.half_pixel ? 0.5 : 0); });
    return corners;
  }

  void PoolRow(const Call& call, int64_t row, BinTap* row_taps, BinTap* column_taps) const {
    const int64_t region = row / op_.height;
    const ExtentsView dims = call.dims(0);
    const int64_t channels = dims[1];
    const auto [left, top, right, bottom] = CornersOf(call, region);
    const RegionAxis vertical(op_, top, bottom, op_.height, dims[2], dims[3] * channels);
    const RegionAxis horizontal(op_, left, right, op_.width, dims[3], channels);
    PoolBinArguments arguments{.image = call.Input<float>(0) + call.IntAt(2, region) * CountOf(dims.subspan(1)),
                               .rows = row_taps,
                               .row_count = vertical.WriteTaps(row % op_.height, row_taps),
                               .columns = column_taps};
    for (int64_t bin = 0; bin < op_.width; ++bin) {
      arguments.column_count = horizontal.WriteTaps(bin, column_taps);
      arguments.result = call.Output<float>(0) + (row * op_.width + bin) * channels;
      const int64_t taps = arguments.row_count * arguments.column_count;
      if (taps > 1000 && kit::ShouldStop()) return;
      if (taps == 0) {
        std::fill_n(arguments.result, channels, 0.0F);
      } else {
        code_(&arguments, 0, channels);
      }
    }
  }

  ops::RoiAlign op_;
  EntryPoint code_;
};

Layout LayoutOf(const Planner& /*planner*/, const Node& node) {
  return node.Is("RoiAlign") ? Layout::kNhwc : Layout::kRowMajor;
}

Result<kit::Claim> Claim(const Planner& planner, NodeId id) {
  const Node& node = planner.node(id);
  for (const ValueId input : node.inputs) {
    const DType dtype = planner.type(input).dtype;
    if (IsFloat(dtype) ? dtype != DType::kFloat32 : input == node.inputs[0]) {
      return Unsupported("it samples float32, not {}", dtype);
    }
  }
  if (node.Is("AffineGrid")) return ClaimAlone(planner, id);
  kit::Claim claim{.nodes = {id}};
  if (node.Is("GridSample")) {
    const int32_t axes = CodeFor(planner.graph(), node).axes;
    if (axes > GridSampleCode::kMostAxes) return Unsupported("it samples along {} axes", axes);
    return claim;
  }
  claim.Bind(node.inputs[0], UFB_USE_DEVICE, Layout::kNhwc);
  claim.Bind(node.outputs[0], UFB_USE_DEVICE, Layout::kNhwc);
  return claim;
}

KernelResult Make(const kit::KernelSpec& spec, Codegen& codegen) {
  const Node& node = NodeOf(spec);
  if (node.Is("AffineGrid")) return std::make_unique<AffineGrid>(spec, codegen);
  if (node.Is("RoiAlign")) return std::make_unique<RoiAlign>(spec, codegen);
  return std::make_unique<GridSample>(spec, codegen, CodeFor(spec.graph, node));
}

}  // namespace

const Family kSampling = {
    .name = "sampling", .ops = "AffineGrid GridSample RoiAlign", .layout = LayoutOf, .claim = Claim, .make = Make};

}  // namespace upflow::cpu
