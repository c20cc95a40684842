// 3x3 convolution by Winograd's method; compiler/tuned/winograd.h explains it.

#include <algorithm>
#include <array>

#include "backends/cpu/compiler/tuned/winograd.h"
#include "backends/cpu/tuned/conv_method.h"
#include "backends/cpu/tuned/product.h"

namespace upflow::cpu {
namespace {

constexpr int kTaps = 3;
constexpr int kLongestLine = 6;
using WeightTransform = std::array<std::array<float, kTaps>, kLongestLine>;

// Evaluates a row of weights at each point, and divides by what the input's transform multiplied in.
WeightTransform WeightTransformFor(int tile) {
  std::vector<double> points = {0};
  for (int pair = 0; pair < tile / 2; ++pair)
    points.insert(points.end(), {kWinogradPoints[pair], -kWinogradPoints[pair]});
  WeightTransform transform{};
  for (size_t i = 0; i < points.size(); ++i) {
    double divisor = 1;
    for (const double other : points) divisor *= other == points[i] ? 1 : points[i] - other;
    transform[i] = {float(1 / divisor), float(points[i] / divisor), float(points[i] * points[i] / divisor)};
  }
  transform[points.size()] = {0, 0, 1};
  return transform;
}

struct Winograd final : public ConvMethod {
  Winograd(Toolbox& toolbox, const Convolution& conv, int tile)
      : host(toolbox.host()),
        conv(conv),
        tile(tile),
        lanes(toolbox.target().float_lanes()),
        product(toolbox, Product::VectorsFor(toolbox.target(), conv.output_channels()), Activation::kClamp),
        transform_input(toolbox.Code(WinogradInputCode{tile, conv.input_channels() % lanes != 0})),
        transform_output(
            toolbox.Code(WinogradOutputCode{tile, conv.output_channels() % lanes != 0, conv.fusion.activation})) {}

  int64_t positions() const { return (tile + 2) * (tile + 2); }
  int64_t matrix_floats() const { return product.PackedFloats(conv.input_channels(), conv.output_channels()); }
  int64_t PackedFloats(size_t /*stage*/) const override { return positions() * matrix_floats(); }

  // Transforms one row of a panel at a time, four filters abreast.
  void Pack(size_t /*stage*/, const float* weights, float* packed) const override {
    using Four = float __attribute__((vector_size(4 * sizeof(float)), aligned(alignof(float))));
    const WeightTransform transform = WeightTransformFor(tile);
    const auto apply = [&](int point, const Four* taps, int step) {
      return transform[point][0] * taps[0] + transform[point][1] * taps[step] + transform[point][2] * taps[2 * step];
    };
    const int64_t depth = conv.input_channels();
    const int64_t width = product.width();
    const int64_t matrix = matrix_floats();
    for (int64_t row = 0; row < matrix / width; ++row) {
      for (int64_t column = 0; column < width; column += 4) {
        Four filter[kTaps * kTaps] = {};
        const int64_t first = row / depth * width + column;
        for (int64_t i = 0; i < std::min<int64_t>(4, conv.output_channels() - first); ++i) {
          const float* taps = weights + ((first + i) * depth + row % depth) * kTaps * kTaps;
          for (int tap = 0; tap < kTaps * kTaps; ++tap) filter[tap][i] = taps[tap];
        }
        float* to = packed + row * width + column;
        for (int y = 0; y < tile + 2; ++y) {
          const Four line[] = {apply(y, filter, kTaps), apply(y, filter + 1, kTaps), apply(y, filter + 2, kTaps)};
          for (int x = 0; x < tile + 2; ++x, to += matrix) *reinterpret_cast<Four*>(to) = apply(x, line, 1);
        }
      }
    }
  }

  std::unique_ptr<ConvPlan> Plan(ExtentsView input) const override;

  kit::Host host;
  const Convolution& conv;
  int tile;
  int lanes;
  Product product;
  EntryPoint transform_input;
  EntryPoint transform_output;
};

// Tiles go through all three steps in blocks. With many tiles, each thread takes whole blocks that stay in its cache.
// With few, the weights are the larger part, so the threads share each block and divide the positions among them.
class WinogradPlan final : public ConvPlan {
 public:
  WinogradPlan(const Winograd& method, ExtentsView input) : method_(method) {
    const Convolution& conv = method.conv;
    const std::vector<ops::WindowAxis> axes = conv.op.window.Resolve(input);
    const auto side = [&](int64_t height, int64_t width, int64_t channels) {
      return WinogradSide{.height = height,
                          .width = width,
                          .channels = channels,
                          .tiles_y = PiecesOf(axes[0].output, method.tile),
                          .tiles_x = PiecesOf(axes[1].output, method.tile),
                          .tile_stride = RoundedUp(channels, method.lanes)};
    };
    input_ = {.side = side(axes[0].input, axes[1].input, conv.input_channels()),
              .pad_top = axes[0].pad_begin,
              .pad_left = axes[1].pad_begin};
    output_ = side(axes[0].output, axes[1].output, conv.output_channels());
    tiles_ = input[0] * output_.tiles_y * output_.tiles_x;
    threads_ = ThreadsFor(method.host, double(tiles_) * method.PackedFloats(0));

    constexpr int64_t kTilesToHideWeights = 24;  // Their products take as long as fetching the weights from memory.
    const int64_t tile_floats = method.positions() * (input_.side.tile_stride + output_.tile_stride);
    const int64_t tiles_in_cache = std::max(kCachedFloats / tile_floats, kTilesToHideWeights);
    threads_share_blocks_ = tiles_ < 2 * threads_ * kTilesToHideWeights;
    blocks_ = threads_share_blocks_ ? 1 : RoundedUp(tiles_ / tiles_in_cache + 1, threads_);
    const int64_t most_tiles = ShareOf(tiles_, 0, blocks_, method.product.tile_rows()).size();
    // The extra vector keeps the positions of one tile out of each other's cache sets.
    input_.side.position_stride = most_tiles * input_.side.tile_stride + method.lanes;
    output_.position_stride = most_tiles * output_.tile_stride + method.lanes;
    block_floats_ = method.positions() * (input_.side.position_stride + output_.position_stride);
  }

  int64_t workspace_floats() const override { return (threads_share_blocks_ ? 1 : threads_) * block_floats_; }

  void Run(const float* input, std::span<const ConvOperands> stages, float* workspace) const override {
    if (threads_share_blocks_) return RunBlock(input, stages[0], {0, tiles_}, threads_, workspace);
    ForEachTask(method_.host, threads_, blocks_, [&](int64_t block, uint32_t worker) {
      const Interval tiles = ShareOf(tiles_, block, blocks_, method_.product.tile_rows());
      RunBlock(input, stages[0], tiles, 1, workspace + worker * block_floats_);
    });
  }

 private:
  void RunBlock(const float* input, const ConvOperands& operands, Interval tiles, int64_t threads,
                float* scratch) const {
    const WinogradSide& in = input_.side;
    float* products = scratch + method_.positions() * in.position_stride;
    const auto transform = [&](EntryPoint code, const auto& arguments, float* transformed) {
      ForEachTask(method_.host, threads, threads, [&](int64_t task, uint32_t) {
        const Interval share = ShareOf(tiles.size(), task, threads);
        auto own = arguments;
        own.side.transformed = transformed + share.begin * own.side.tile_stride;
        code(&own, tiles.begin + share.begin, tiles.begin + share.end);
      });
    };

    WinogradInputArguments from = input_;
    from.input = input;
    transform(method_.transform_input, from, scratch);
    ForEachTask(method_.host, threads, method_.positions(), [&](int64_t position, uint32_t) {
      method_.product.Run(
          {.a = scratch + position * in.position_stride,
           .a_stride = in.tile_stride,
           .depth = in.channels,
           .b = operands.weights + position * method_.matrix_floats(),
           .columns = output_.channels,
           .epilogue = {.result = products + position * output_.position_stride, .result_stride = output_.tile_stride}},
          {0, tiles.size()});
    });
    transform(method_.transform_output, WinogradOutputArguments{output_, operands.epilogue}, products);
  }

  const Winograd& method_;
  WinogradInputArguments input_;
  WinogradSide output_;
  int64_t tiles_;
  int64_t threads_;
  bool threads_share_blocks_;
  int64_t blocks_;
  int64_t block_floats_;
};

std::unique_ptr<ConvPlan> Winograd::Plan(ExtentsView input) const {
  return std::make_unique<WinogradPlan>(*this, input);
}

}  // namespace

int WinogradTile(const Convolution& conv, const Type& result) {
  constexpr int64_t kFewestChannels = 16;
  const ops::Window& window = conv.op.window;
  if (window.kernel != Extents{kTaps, kTaps} || window.strides != Extents{1, 1} || window.dilations != Extents{1, 1} ||
      conv.op.group != 1 || !conv.weights_are_packed ||
      std::min(conv.input_channels(), conv.output_channels()) < kFewestChannels) {
    return 0;
  }
  const auto extent = [&](size_t axis, int64_t if_dynamic) {
    return result[axis].is_static() ? result[axis].value() : if_dynamic;
  };
  const auto tiles = [&](int tile) {
    return double(extent(0, 1)) * PiecesOf(extent(2, 32), tile) * PiecesOf(extent(3, 32), tile);
  };
  // In multiply-adds for each pair of channels. Fetching a weight costs about 10, and transforming an element 8.
  constexpr double kFetch = 10;
  const double transforms = 8.0 / conv.input_channels() + 8.0 / conv.output_channels();
  const auto cost = [&](int tile) { return (tile + 2) * (tile + 2) * (tiles(tile) * (1 + transforms) + kFetch); };
  const int best = cost(4) < cost(2) ? 4 : 2;
  return cost(best) < 0.85 * kTaps * kTaps * (tiles(1) + kFetch) ? best : 0;
}

std::unique_ptr<ConvMethod> WinogradMethod(Toolbox& toolbox, const Convolution& conv, int tile) {
  return std::make_unique<Winograd>(toolbox, conv, tile);
}

}  // namespace upflow::cpu
