// 3x3 convolution by Winograd's method; compiler/tuned/winograd.h explains it.

#include <algorithm>
#include <array>
#include <cmath>
#include <numeric>

#include "backends/cpu/compiler/tuned/winograd.h"
#include "backends/cpu/tuned/conv_method.h"
#include "backends/cpu/tuned/product.h"
#include "backends/cpu/tuned/winograd_weights.h"

namespace upflow::cpu {
namespace {

constexpr int kTaps = WinogradWeights::kTaps;

struct Winograd final : public ConvMethod {
  Winograd(Codegen& codegen, const Convolution& conv, int tile)
      : host(codegen.host()),
        conv(conv),
        tile(tile),
        lanes(codegen.target().float_lanes()),
        product(codegen, Product::VectorsFor(codegen.target(), conv.output_channels()), Activation::kClamp),
        direct(codegen, Product::VectorsFor(codegen.target(), conv.output_channels()), conv.fusion.activation),
        weights(product, tile, conv.input_channels(), conv.output_channels()),
        transform_input(codegen.Code(WinogradInputCode{tile, conv.input_channels() % lanes != 0})),
        transform_output(
            codegen.Code(WinogradOutputCode{tile, conv.output_channels() % lanes != 0, conv.fusion.activation})) {}

  int64_t positions() const { return weights.positions(); }
  int64_t PackedFloats(size_t /*stage*/) const override { return positions() * weights.matrix_floats(); }
  void Pack(size_t /*stage*/, const float* original, float* packed) const override { weights.Pack(original, packed); }
  std::unique_ptr<ConvPlan> Plan(ExtentsView input) const override;

  kit::Host host;
  const Convolution& conv;
  int tile;
  int lanes;
  Product product;
  Product direct;  // For tiles that are computed again.
  WinogradWeights weights;
  EntryPoint transform_input;
  EntryPoint transform_output;
};

// The transforms mix all the pixels of a tile, so a NaN, an infinity or the rounding error of an outlier reaches
// outputs whose windows do not hold it. This computes such tiles again, directly.
class TileRepair {
 public:
  TileRepair(const Winograd& method, const WinogradInputArguments& input, const WinogradSide& output, float* scratch)
      : method_(method),
        input_(input),
        output_(output),
        size_(method.tile + 2),
        taps_(scratch),
        patch_(scratch + kTaps * kTaps * method.weights.panel_floats()) {}

  static int64_t ScratchFloats(const Winograd& method) {
    return kTaps * kTaps * method.weights.panel_floats() + method.positions() * method.conv.input_channels();
  }

  // `suspects` has a flag for each of the tiles.
  void Run(const ConvOperands& operands, Interval tiles, uint8_t* suspects) const {
    const auto for_each_suspect = [&](const auto& visit) {
      for (int64_t i = 0; i < tiles.size(); ++i) {
        if (suspects[i] != 0) visit(CopyPatch(tiles.begin + i), suspects[i]);
      }
    };
    for_each_suspect([&](const Tile& tile, uint8_t& is_suspect) { is_suspect = IsUneven(tile) ? 1 : 0; });
    if (std::count(suspects, suspects + tiles.size(), 1) == 0) return;
    for (int64_t column = 0; column < output_.channels; column += method_.direct.width()) {
      method_.weights.Recover(operands.weights, column, taps_);
      for_each_suspect([&](const Tile& tile, uint8_t) { Convolve(tile, column, operands.epilogue); });
    }
  }

 private:
  // The part of a tile that lies within the output.
  struct Tile {
    int64_t first_pixel;
    int64_t rows;
    int64_t columns;
  };

  // Copies the tile's input with its padding.
  Tile CopyPatch(int64_t index) const {
    const WinogradSide& in = input_.side;
    const int64_t image = index / in.tiles_x / in.tiles_y;
    const int64_t top = index / in.tiles_x % in.tiles_y * method_.tile;
    const int64_t left = index % in.tiles_x * method_.tile;
    for (int64_t i = 0; i < size_ * size_; ++i) {
      const int64_t y = top + i / size_ - input_.pad_top;
      const int64_t x = left + i % size_ - input_.pad_left;
      float* pixel = patch_ + i * in.channels;
      if (y >= 0 && y < in.height && x >= 0 && x < in.width) {
        std::copy_n(input_.input + ((image * in.height + y) * in.width + x) * in.channels, in.channels, pixel);
      } else {
        std::fill_n(pixel, in.channels, 0.0F);
      }
    }
    return {.first_pixel = (image * output_.height + top) * output_.width + left,
            .rows = std::min<int64_t>(method_.tile, output_.height - top),
            .columns = std::min<int64_t>(method_.tile, output_.width - left)};
  }

  // The input's transform judged by one pixel of each window, which may just be dark. This takes all but the
  // brightest, as a weight of zero may hide that one.
  bool IsUneven(const Tile& tile) const {
    const int64_t channels = input_.side.channels;
    std::array<float, 36> energies{};
    for (int64_t i = 0; i < size_ * size_; ++i) {
      const float* pixel = patch_ + i * channels;
      energies[i] = std::transform_reduce(pixel, pixel + channels, pixel, 0.0F);
    }
    const float total = std::reduce(energies.begin(), energies.end());
    for (int64_t i = 0; i < tile.rows * tile.columns; ++i) {
      const int64_t corner = i / tile.columns * size_ + i % tile.columns;
      float window = 0;
      float brightest = 0;
      for (int tap = 0; tap < kTaps * kTaps; ++tap) {
        const float energy = energies[corner + tap / kTaps * size_ + tap % kTaps];
        window += std::min(energy, brightest);
        brightest = std::max(energy, brightest);
      }
      if (total > window * kWinogradEnergyRatio) return true;
    }
    return !std::isfinite(total);
  }

  // Computes one panel of channels.
  void Convolve(const Tile& tile, int64_t column, const EpilogueArguments& epilogue) const {
    const int64_t channels = input_.side.channels;
    const int64_t line = size_ * channels;
    const int64_t tap_offsets[kTaps] = {0, line, 2 * line};
    for (int64_t row = 0; row < tile.rows; ++row) {
      method_.direct.Run({.a = patch_ + row * line,
                          .a_stride = channels,
                          .tap_offsets = tap_offsets,
                          .taps = kTaps,
                          .depth = kTaps * channels,
                          .b = taps_,
                          .columns = std::min(method_.direct.width(), output_.channels - column),
                          .epilogue = epilogue.From(tile.first_pixel + row * output_.width, column)},
                         {0, tile.columns});
    }
  }

  const Winograd& method_;
  const WinogradInputArguments& input_;
  const WinogradSide& output_;
  int64_t size_;
  float* taps_;
  float* patch_;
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
    const int64_t tiles_in_cache = std::max(CachedFloats() / tile_floats, kTilesToHideWeights);
    threads_share_blocks_ = tiles_ < 2 * threads_ * kTilesToHideWeights;
    blocks_ = threads_share_blocks_ ? 1 : RoundedUp(tiles_ / tiles_in_cache + 1, threads_);
    const int64_t most_tiles = ShareOf(tiles_, 0, blocks_, method.product.tile_rows()).size();
    // The extra vector keeps the positions of one tile out of each other's cache sets.
    input_.side.position_stride = most_tiles * input_.side.tile_stride + method.lanes;
    output_.position_stride = most_tiles * output_.tile_stride + method.lanes;
    const int64_t transformed = method.positions() * (input_.side.position_stride + output_.position_stride);
    suspects_at_ = std::max(transformed, TileRepair::ScratchFloats(method));
    block_floats_ = RoundedUp(suspects_at_ + PiecesOf(most_tiles, sizeof(float)), kLineFloats);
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
    from.suspects = reinterpret_cast<uint8_t*>(scratch + suspects_at_);
    from.first_tile = tiles.begin;
    transform(method_.transform_input, from, scratch);
    ForEachTask(method_.host, threads, method_.positions(), [&](int64_t position, uint32_t) {
      method_.product.Run(
          {.a = scratch + position * in.position_stride,
           .a_stride = in.tile_stride,
           .depth = in.channels,
           .b = operands.weights + position * method_.weights.matrix_floats(),
           .columns = output_.channels,
           .epilogue = {.result = products + position * output_.position_stride, .result_stride = output_.tile_stride}},
          {0, tiles.size()});
    });
    transform(method_.transform_output, WinogradOutputArguments{output_, operands.epilogue}, products);
    TileRepair(method_, from, output_, scratch).Run(operands, tiles, from.suspects);
  }

  const Winograd& method_;
  WinogradInputArguments input_;
  WinogradSide output_;
  int64_t tiles_;
  int64_t threads_;
  bool threads_share_blocks_;
  int64_t blocks_;
  int64_t suspects_at_;  // In a block's scratch, behind what the transforms and then the repair use.
  int64_t block_floats_;
};

std::unique_ptr<ConvPlan> Winograd::Plan(ExtentsView input) const {
  return std::make_unique<WinogradPlan>(*this, input);
}

}  // namespace

int WinogradTile(const Convolution& conv, const Type& result, const Target& target) {
  constexpr int64_t kFewestChannels = 16;
  const ops::Window& window = conv.op.window;
  if (window.kernel != Extents{kTaps, kTaps} || window.strides != Extents{1, 1} || window.dilations != Extents{1, 1} ||
      conv.op.group != 1 || !conv.weights_are_packed ||
      std::min(conv.input_channels(), conv.output_channels()) < kFewestChannels) {
    return 0;
  }
  // Every window must hold a pixel, for the input's transform to compare the tile with.
  if (std::max(std::ranges::max(window.pads_begin), std::ranges::max(window.pads_end)) >= kTaps) return 0;
  const auto extent = [&](size_t axis, int64_t if_dynamic) {
    return result[axis].is_static() ? result[axis].value() : if_dynamic;
  };
  const auto tiles = [&](int tile) {
    return double(extent(0, 1)) * PiecesOf(extent(2, 32), tile) * PiecesOf(extent(3, 32), tile);
  };
  // In multiply-adds for each pair of channels. Transforming an element costs about 8, and fetching a weight 10, or
  // more where vectors are widest.
  const double fetch = target.float_lanes() > 8 ? 12 : 10;
  const double transforms = 8.0 / conv.input_channels() + 8.0 / conv.output_channels();
  const auto cost = [&](int tile) { return (tile + 2) * (tile + 2) * (tiles(tile) * (1 + transforms) + fetch); };
  const int best = cost(4) < cost(2) ? 4 : 2;
  return cost(best) < 0.85 * kTaps * kTaps * (tiles(1) + fetch) ? best : 0;
}

std::unique_ptr<ConvMethod> WinogradMethod(Codegen& codegen, const Convolution& conv, int tile) {
  return std::make_unique<Winograd>(codegen, conv, tile);
}

}  // namespace upflow::cpu
