// Convolution of any rank as one matrix product for each group, without an im2col buffer: the micro-kernel finds a
// window's elements by adding an offset for the output pixel to one for the tap. Padding is made real by a copy first.

#include "backends/cpu/tuned/conv_method.h"
#include "backends/cpu/tuned/padded_input.h"
#include "backends/cpu/tuned/product.h"

namespace upflow::cpu {
namespace {

class DirectPlan final : public ConvPlan {
 public:
  DirectPlan(kit::Host host, const Convolution& conv, const Product& product, Layout layout, ExtentsView input)
      : host_(host),
        conv_(conv),
        product_(product),
        input_(input, layout, conv.op.window.Resolve(input)),
        depth_(conv.weight_dims[1]) {
    const std::vector<ops::WindowAxis> axes = conv.op.window.Resolve(input);
    int64_t rows = input[0];
    bool dense = true;
    for (size_t i = 0; i < axes.size(); ++i) {
      rows *= axes[i].output;
      dense &= axes[i].output == input_.extent(i);
    }
    if (!dense) Spread(row_offsets_ = {0}, input[0], input_.image_stride());
    for (size_t i = 0; i < axes.size(); ++i) {
      Spread(row_offsets_, axes[i].output, axes[i].stride * input_.stride(i));
      // The taps along a line are one run of memory, unless groups or a dilation lie between them.
      if (i + 1 == axes.size() && axes[i].dilation == 1 && conv.op.group == 1) {
        depth_ *= axes[i].kernel;
      } else {
        Spread(tap_offsets_, axes[i].kernel, axes[i].dilation * input_.stride(i));
      }
    }
    tiling_ = product.Tile(host, conv.op.group, rows, conv.taps() * conv.weight_dims[1], columns());
  }

  int64_t workspace_floats() const override { return input_.workspace_floats(); }

  void Run(const float* input, std::span<const ConvOperands> stages, float* workspace) const override {
    const float* padded = input_.Prepare(host_, tiling_.threads, input, workspace);
    const int64_t group_floats = product_.PackedFloats(tap_offsets_.size() * depth_, columns());
    product_.Run(host_, tiling_, [&](int64_t group) {
      return MatrixArguments{.a = padded + group * conv_.weight_dims[1],
                             .a_stride = conv_.input_channels(),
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

  kit::Host host_;
  const Convolution& conv_;
  const Product& product_;
  PaddedInput input_;
  int64_t depth_;
  CheckedVector<int64_t> row_offsets_;  // Empty if each output pixel lies on the input pixel of the same number.
  CheckedVector<int64_t> tap_offsets_ = {0};
  Tiling tiling_;
};

class Direct final : public ConvMethod {
 public:
  Direct(Codegen& codegen, const Convolution& conv, Layout layout)
      : host_(codegen.host()),
        conv_(conv),
        layout_(layout),
        columns_(conv.output_channels() / conv.op.group),
        depth_(conv.taps() * conv.weight_dims[1]),
        product_(codegen, Product::VectorsFor(codegen.target(), columns_), conv.fusion.activation) {
    if (conv.op.window.kernel.size() == 1) product_.ShortenPasses();
  }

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

std::unique_ptr<ConvMethod> DirectMethod(Codegen& codegen, const Convolution& conv, Layout input_layout) {
  return std::make_unique<Direct>(codegen, conv, input_layout);
}

}  // namespace upflow::cpu
