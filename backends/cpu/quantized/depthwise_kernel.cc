// Depthwise convolution of bytes. For each line of the result, the input's lines are first interleaved in L1, so that a
// lane holds vertical neighbours of one channel, and one dot product does a column of the kernel.

#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cpu/quantized/byte_product.h"
#include "graph/base/checked_allocator.h"

namespace upflow::cpu {
namespace {

constexpr int kMostUnrolledTaps = 15;

struct ByteDepthwiseKernel final : ChainKernel {
  ByteDepthwiseKernel(const kit::KernelSpec& spec, Codegen& codegen, const ByteProduct& matched, Chain chain,
                      int group_size)
      : ChainKernel(codegen, std::move(chain)),
        product(matched),
        channels(matched.conv->group),
        width(matched.conv->window.kernel.back()),
        height(CountOf(matched.conv->window.kernel) / width),
        group(group_size),
        layers(PiecesOf(height, group)),
        taps(layers * width),
        flip(FlipFor(spec.graph.type(product.a).dtype, StagesSigned(target(), group))),
        convolve(target(), /*most_vectors=*/4, channels,
                 [&](PanelShape panel) {
                   const int unrolled = taps <= kMostUnrolledTaps ? taps : 0;
                   return codegen.Code(ByteDepthwiseCode{program(), panel, group, unrolled});
                 }),
        interleave_last(
            codegen.Code(InterleaveLinesCode{group, static_cast<int>(height - (layers - 1) * group), flip != 0})),
        interleave(layers > 1 ? codegen.Code(InterleaveLinesCode{group, group, flip != 0}) : nullptr) {
    if (const Tensor* zeros = spec.graph.constant(product.b_zero)) weight_zeros = *zeros;
  }

  Status Pack(ValueId /*value*/, const Tensor& constant, const kit::Reserve& reserve) const override {
    const int64_t lanes = target().float_lanes();
    const int64_t words = RoundedUp(channels, lanes) * (taps + 1);
    UF_ASSIGN_OR_RETURN(std::byte * bytes, reserve(words * sizeof(uint32_t)));
    auto* packed = reinterpret_cast<uint32_t*>(bytes);
    std::fill_n(packed, words, 0);
    const int bits = 32 / group;
    for (int64_t channel = 0; channel < channels; ++channel) {
      uint32_t* sum = packed + channel / lanes * lanes * (taps + 1) + channel % lanes;
      const int64_t zero = weight_zeros ? weight_zeros->IntAt(channel % weight_zeros->count()) : 0;
      for (int64_t y = 0; y < height; ++y) {
        for (int64_t x = 0; x < width; ++x) {
          const uint32_t weight = constant.IntAt((channel * height + y) * width + x) - zero;
          *sum += weight;
          sum[(1 + y / group * width + x) * lanes] |= (weight & ((1U << bits) - 1)) << (y % group * bits);
        }
      }
    }
    return Ok();
  }

  InstanceResult Resize(kit::Tensors tensors) const override;

  ByteProduct product;
  int64_t channels;
  int64_t width;  // Of the kernel.
  int64_t height;
  int group;
  int64_t layers;  // The groups of lines under the kernel.
  int64_t taps;
  uint8_t flip;
  PanelCode convolve;
  EntryPoint interleave_last;
  EntryPoint interleave;
  std::optional<Tensor> weight_zeros;
};

class ByteDepthwiseInstance final : public ChainInstance {
 public:
  ByteDepthwiseInstance(const ByteDepthwiseKernel& kernel, kit::Tensors tensors)
      : ChainInstance(kernel, tensors), kernel_(kernel), channels_(kernel.channels) {
    if (CountOf(kit::DimsOf(tensors[kernel.chain().result])) == 0) return;
    const ExtentsView input = kit::DimsOf(tensors[kernel.product.a]);
    const auto [y, x] = PlaneAxes(*kernel.product.conv, input);
    y_ = y;
    x_ = x;
    lines_ = input[0] * y.output;
    row_length_ = channels_;
    constexpr int64_t kTasksPerThread = 8;
    constexpr double kLeastTaskWork = 100e3;
    const double work = (16.0 + 2 * kernel.taps) * lines_ * x.output * channels_;
    threads_ = ThreadsFor(kernel.host(), work);
    const int64_t wanted = RoundedUp(std::min<double>(kTasksPerThread * threads_, work / kLeastTaskWork + 1), threads_);
    line_parts_ = std::min(wanted, lines_);
    pixel_parts_ = std::min(wanted / line_parts_, x.output);
    tasks_ = line_parts_ * pixel_parts_;

    constexpr int64_t kStagedBytes = 24 << 10;
    constexpr int64_t kLeastPixels = 14;
    const int64_t pixel_bytes = kernel.layers * x.stride * channels_ * sizeof(uint32_t);
    piece_ = PiecesOf(x.output, PiecesOf(x.output, std::max(kStagedBytes / pixel_bytes, kLeastPixels)));
    layer_words_ = RoundedUp(StagedPixels(piece_) * channels_, kLineFloats);
    for (int64_t tap = 0; tap < kernel.taps; ++tap) {
      tap_offsets_.push_back(tap / x.kernel * layer_words_ + tap % x.kernel * x.dilation * channels_);
    }
    // A worker has its layers, and then a line of padding, into which the last channels' vector may reach.
    worker_bytes_ = RoundedUp((kernel.layers * sizeof(uint32_t) + 1) * layer_words_ + kLineBytes, kLineBytes);
    scratch_bytes_ = threads_ * worker_bytes_;
  }

 private:
  int64_t StagedPixels(int64_t outputs) const { return (outputs - 1) * x_.stride + (x_.kernel - 1) * x_.dilation + 1; }
  Interval LinesOf(int64_t task) const { return ShareOf(lines_, task / pixel_parts_, line_parts_); }
  // All of them, unless the task has one line.
  Interval PixelsOf(int64_t task) const { return ShareOf(x_.output, task % pixel_parts_, pixel_parts_); }

  Block BlockOf(int64_t task) const override {
    const int64_t first = LinesOf(task).begin * x_.output + PixelsOf(task).begin;
    return {{first, first + LinesOf(task).size() * PixelsOf(task).size()}, {0, channels_}};
  }

  void Start(kit::Tensors tensors, uint8_t* scratch, ProgramArguments& program) override {
    const ByteProduct& product = kernel_.product;
    program.sums = product.Arguments(tensors, kernel_.target(), kernel_.group);
    scratch_ = scratch;
    input_ = static_cast<const uint8_t*>(tensors[product.a].data);
    weights_ = static_cast<const int32_t*>(tensors[product.b].data);
  }

  void Compute(int64_t task, uint32_t worker, const ProgramArguments& program) const override {
    auto* layers = reinterpret_cast<uint32_t*>(scratch_ + worker * worker_bytes_);
    auto* padding = reinterpret_cast<uint8_t*>(layers + kernel_.layers * layer_words_);
    std::memset(padding, program.sums.a_zero ^ kernel_.flip, layer_words_);
    ByteDepthwiseArguments arguments{program,      layers,  x_.stride * channels_, tap_offsets_.data(),
                                     kernel_.taps, weights_};
    const Interval lines = LinesOf(task);
    const Interval pixels = PixelsOf(task);
    for (int64_t first = pixels.begin; first < pixels.end; first += piece_) {
      const int64_t count = std::min(piece_, pixels.end - first);
      const int64_t staged = StagedPixels(count);
      const int64_t first_x = first * x_.stride - x_.pad_begin;
      const Interval inside = {std::clamp<int64_t>(-first_x, 0, staged),
                               std::clamp<int64_t>(x_.input - first_x, 0, staged)};
      for (const Interval border : {Interval{0, inside.begin}, Interval{inside.end, staged}}) {
        Interleave(layers, border, [&](int64_t) { return padding; });
      }
      for (int64_t line = lines.begin; line < lines.end && !kit::ShouldStop(); ++line) {
        const int64_t image = line / y_.output;
        Interleave(layers, inside, [&](int64_t tap) -> const uint8_t* {
          const int64_t y = line % y_.output * y_.stride - y_.pad_begin + tap * y_.dilation;
          if (y < 0 || y >= y_.input) return padding;
          return input_ + ((image * y_.input + y) * x_.input + first_x + inside.begin) * channels_;
        });
        const int64_t row = line * x_.output + first;
        kernel_.convolve.Run(arguments.program, {row, row + count}, {0, channels_});
      }
    }
  }

  // Fills some pixels of each layer. `source_of(y)` gives their bytes for a line of the kernel.
  void Interleave(uint32_t* layers, Interval pixels, const auto& source_of) const {
    for (int64_t layer = 0; layer < kernel_.layers && pixels.size() > 0; ++layer) {
      InterleaveLinesArguments arguments{.groups = layers + layer * layer_words_ + pixels.begin * channels_};
      const int64_t first = layer * kernel_.group;
      for (int64_t y = first; y < std::min(first + kernel_.group, kernel_.height); ++y)
        arguments.lines[y - first] = source_of(y);
      (layer + 1 < kernel_.layers ? kernel_.interleave : kernel_.interleave_last)(&arguments, 0,
                                                                                  pixels.size() * channels_);
    }
  }

  const ByteDepthwiseKernel& kernel_;
  int64_t channels_;
  ops::WindowAxis y_{};
  ops::WindowAxis x_{};
  int64_t lines_ = 0;  // Of all images.
  int64_t line_parts_ = 1;
  int64_t pixel_parts_ = 1;
  int64_t piece_ = 1;  // The pixels that are staged for at once.
  int64_t layer_words_ = 0;
  CheckedVector<int64_t> tap_offsets_;
  int64_t worker_bytes_ = 0;

  // Of the launch at hand.
  uint8_t* scratch_ = nullptr;
  const uint8_t* input_ = nullptr;
  const int32_t* weights_ = nullptr;
};

InstanceResult ByteDepthwiseKernel::Resize(kit::Tensors tensors) const {
  return std::make_unique<ByteDepthwiseInstance>(*this, tensors);
}

}  // namespace

std::unique_ptr<kit::Kernel> DepthwiseKernel(const kit::KernelSpec& spec, Codegen& codegen, const ByteProduct& product,
                                             Chain chain) {
  // Zero points are taken off the weights as those are packed, which then need 9 bits.
  const bool is_symmetric = std::exchange(chain.program.code.scaling.b_zeros, Reach::kAbsent) == Reach::kAbsent;
  return std::make_unique<ByteDepthwiseKernel>(spec, codegen, product, std::move(chain),
                                               is_symmetric ? GroupSize(codegen.target()) : 2);
}

}  // namespace upflow::cpu
