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
        windows_(conv.op, input, layout),
        tiling_(product.Tile(host, conv.op.group, windows_.count(), depth(), columns())) {}

  int64_t workspace_floats() const override { return tiling_.workspace_floats() + windows_.workspace_floats(); }

  void Run(const float* input, std::span<const ConvOperands> stages, float* workspace) const override {
    const float* padded = windows_.Prepare(host_, tiling_.threads, input, workspace + tiling_.workspace_floats());
    const auto arguments_of = [&](int64_t group) {
      MatrixArguments arguments = windows_.From(padded + group * conv_.weight_dims[1], 0);
      arguments.b = stages[0].weights + group * product_.PackedFloats(depth(), columns());
      arguments.columns = columns();
      arguments.epilogue = stages[0].epilogue.From(0, group * columns());
      return arguments;
    };
    product_.Run(host_, tiling_, arguments_of, workspace);
  }

 private:
  int64_t depth() const { return conv_.taps() * conv_.weight_dims[1]; }
  int64_t columns() const { return conv_.output_channels() / conv_.op.group; }

  kit::Host host_;
  const Convolution& conv_;
  const Product& product_;
  Windows windows_;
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
        product_(Product::ForWeights(codegen, conv.AsWeights())) {}

  int64_t PackedFloats(size_t /*stage*/) const override {
    return conv_.op.group * product_.PackedFloats(depth_, columns_);
  }

  void Pack(size_t /*stage*/, const float* weights, float* packed) const override {
    for (int64_t group = 0; group < conv_.op.group; ++group) {
      product_.Pack(FiltersAsMatrix(weights + group * columns_ * depth_, columns_, conv_.weight_dims[1], conv_.taps()),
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
