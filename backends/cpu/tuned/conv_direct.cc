// Convolution of any rank as one matrix product for each group, without an im2col buffer: the micro-kernel finds a
// window's elements by adding an offset for the output pixel to one for the tap. Padding is made real by a copy first.

#include <algorithm>

#include "backends/cpu/tuned/conv_method.h"
#include "backends/cpu/tuned/product.h"

namespace upflow::cpu {
namespace {

// Replaces each offset by `count` that lie `step` apart.
void Spread(std::vector<int64_t>& offsets, int64_t count, int64_t step) {
  std::vector<int64_t> spread;
  spread.reserve(offsets.size() * count);
  for (const int64_t offset : offsets) {
    for (int64_t i = 0; i < count; ++i) spread.push_back(offset + i * step);
  }
  offsets = std::move(spread);
}

int64_t Padded(const ops::WindowAxis& axis) { return axis.pad_begin + axis.input + axis.pad_end; }

class DirectPlan final : public ConvPlan {
 public:
  DirectPlan(kit::Host host, const Convolution& conv, const Product& product, Layout layout, ExtentsView input)
      : host_(host),
        conv_(conv),
        product_(product),
        layout_(layout),
        axes_(conv.op.window.Resolve(input)),
        channels_(input[1]),
        depth_(conv.weight_dims[1]),
        copies_(layout != Layout::kNhwc) {
    int64_t stride = channels_;
    int64_t rows = lines_ = input[0];
    bool dense = true;
    for (const ops::WindowAxis& axis : axes_) {
      stride *= Padded(axis);
      rows *= axis.output;
      copies_ |= Padded(axis) != axis.input;
      dense &= axis.output == Padded(axis);
      if (&axis != &axes_.back()) lines_ *= Padded(axis);
    }
    if (!dense) Spread(row_offsets_ = {0}, input[0], stride);
    for (const ops::WindowAxis& axis : axes_) {
      stride /= std::max<int64_t>(Padded(axis), 1);
      Spread(row_offsets_, axis.output, axis.stride * stride);
      // The taps along a line are one run of memory, unless groups or a dilation lie between them.
      if (&axis == &axes_.back() && axis.dilation == 1 && conv.op.group == 1) {
        depth_ *= axis.kernel;
      } else {
        Spread(tap_offsets_, axis.kernel, axis.dilation * stride);
      }
    }
    tiling_ = product.Tile(host, conv.op.group, rows, conv.taps() * conv.weight_dims[1], columns());
  }

  int64_t workspace_floats() const override { return copies_ ? lines_ * Padded(axes_.back()) * channels_ : 0; }

  void Run(const float* input, std::span<const ConvOperands> stages, float* workspace) const override {
    if (copies_) {
      ForEachTask(host_, tiling_.threads, tiling_.threads, [&](int64_t task, uint32_t) {
        const Interval lines = ShareOf(lines_, task, tiling_.threads);
        for (int64_t line = lines.begin; line < lines.end; ++line) CopyLine(input, line, workspace);
      });
      input = workspace;
    }
    const int64_t group_floats = product_.PackedFloats(tap_offsets_.size() * depth_, columns());
    product_.Run(host_, tiling_, [&](int64_t group) {
      return MatrixArguments{.a = input + group * conv_.weight_dims[1],
                             .a_stride = channels_,
                             .row_offsets = row_offsets_.empty() ? nullptr : row_offsets_.data(),
                             .tap_offsets = tap_offsets_.data(),
                             .taps = std::ssize(tap_offsets_),
                             .depth = depth_,
                             .b = stages[0].weights + group * group_floats,
                             .columns = columns(),
                             .epilogue = stages[0].epilogue.From(0, group * columns())};
    });
  }

 private:
  int64_t columns() const { return conv_.output_channels() / conv_.op.group; }

  // Writes one line, along the last axis, of the padded channels-last input.
  void CopyLine(const float* input, int64_t line, float* padded) const {
    const ops::WindowAxis& last = axes_.back();
    float* to = padded + line * Padded(last) * channels_;
    int64_t first_pixel = 0;
    int64_t image_pixels = last.input;
    for (size_t i = axes_.size() - 1; i-- > 0; line /= Padded(axes_[i])) {
      const int64_t position = line % Padded(axes_[i]) - axes_[i].pad_begin;
      if (position < 0 || position >= axes_[i].input) {
        std::fill_n(to, Padded(last) * channels_, 0.0F);
        return;
      }
      first_pixel += position * image_pixels;
      image_pixels *= axes_[i].input;
    }
    const float* image = input + line * image_pixels * channels_;
    to = std::fill_n(to, last.pad_begin * channels_, 0.0F);
    std::fill_n(to + last.input * channels_, last.pad_end * channels_, 0.0F);
    if (layout_ == Layout::kNhwc) {
      std::copy_n(image + first_pixel * channels_, last.input * channels_, to);
      return;
    }
    for (int64_t channel = 0; channel < channels_; ++channel) {
      const float* from = image + channel * image_pixels + first_pixel;
      for (int64_t x = 0; x < last.input; ++x) to[x * channels_ + channel] = from[x];
    }
  }

  kit::Host host_;
  const Convolution& conv_;
  const Product& product_;
  Layout layout_;
  std::vector<ops::WindowAxis> axes_;
  int64_t channels_;
  int64_t depth_;
  bool copies_;
  int64_t lines_;
  std::vector<int64_t> row_offsets_;  // Empty if each output pixel lies on the input pixel of the same number.
  std::vector<int64_t> tap_offsets_ = {0};
  Tiling tiling_;
};

class Direct final : public ConvMethod {
 public:
  Direct(Toolbox& toolbox, const Convolution& conv, Layout layout)
      : host_(toolbox.host()),
        conv_(conv),
        layout_(layout),
        columns_(conv.output_channels() / conv.op.group),
        depth_(conv.taps() * conv.weight_dims[1]),
        product_(Product::ForColumns(toolbox, columns_, conv.fusion.activation)) {}

  int64_t PackedFloats(size_t /*stage*/) const override {
    return conv_.op.group * product_.PackedFloats(depth_, columns_);
  }

  void Pack(size_t /*stage*/, const float* weights, float* packed) const override {
    for (int64_t group = 0; group < conv_.op.group; ++group) {
      product_.Pack({.data = weights + group * columns_ * depth_,
                     .taps = conv_.taps(),
                     .depth = conv_.weight_dims[1],
                     .depth_stride = conv_.taps(),
                     .columns = columns_,
                     .column_stride = depth_},
                    packed + group * product_.PackedFloats(depth_, columns_));
    }
  }

  std::unique_ptr<ConvPlan> Plan(ExtentsView input) const override {
    return std::make_unique<DirectPlan>(host_, conv_, product_, layout_, input);
  }

 private:
  kit::Host host_;
  const Convolution& conv_;
  Layout layout_;
  int64_t columns_;  // Of one group.
  int64_t depth_;
  Product product_;
};

}  // namespace

std::unique_ptr<ConvMethod> DirectMethod(Toolbox& toolbox, const Convolution& conv, Layout input_layout) {
  return std::make_unique<Direct>(toolbox, conv, input_layout);
}

}  // namespace upflow::cpu
