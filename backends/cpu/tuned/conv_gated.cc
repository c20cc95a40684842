// A pointwise convolution of an input times a factor for each channel, as after a squeeze-and-excitation block. Each
// task scales a few pixels into its own scratch, so the scaled tensor is never written.

#include <algorithm>

#include "backends/cpu/compiler/tuned/staging.h"
#include "backends/cpu/tuned/conv_method.h"
#include "backends/cpu/tuned/product.h"

namespace upflow::cpu {
namespace {

struct Gated final : public ConvMethod {
  Gated(Codegen& codegen, const Convolution& conv)
      : host(codegen.host()),
        depth(conv.input_channels()),
        columns(conv.output_channels()),
        product(codegen, Product::VectorsFor(codegen.target(), columns), conv.fusion.activation),
        scale(codegen.Code(ScaleColumnsCode{})) {}

  int64_t PackedFloats(size_t /*stage*/) const override { return product.PackedFloats(depth, columns); }
  void Pack(size_t /*stage*/, const float* weights, float* packed) const override {
    product.Pack({.data = weights, .depth = depth, .depth_stride = 1, .columns = columns, .column_stride = depth},
                 packed);
  }
  std::unique_ptr<ConvPlan> Plan(ExtentsView input) const override;

  kit::Host host;
  int64_t depth;
  int64_t columns;
  Product product;
  EntryPoint scale;
};

class GatedPlan final : public ConvPlan {
 public:
  GatedPlan(const Gated& method, ExtentsView input)
      : method_(method),
        images_(input[0]),
        pixels_(CountOf(input.subspan(2))),
        threads_(ThreadsFor(method.host, double(CountOf(input)) * method.columns)) {
    // Each block reads all the weights. If they stay cached, a block can be small enough for L1.
    const int64_t block_floats = method.PackedFloats(0) <= kCachedFloats ? kCachedFloats / 16 : kCachedFloats;
    const int64_t tile_rows = method.product.tile_rows();
    blocks_ = std::clamp<int64_t>(RoundedUp(PiecesOf(pixels_ * method.depth, block_floats), threads_), 1,
                                  PiecesOf(pixels_, tile_rows));
    scratch_floats_ = RoundedUp(ShareOf(pixels_, 0, blocks_, tile_rows).size() * method.depth, kLineFloats);
  }

  int64_t workspace_floats() const override { return threads_ * scratch_floats_; }

  void Run(const float* input, std::span<const ConvOperands> stages, float* workspace) const override {
    ForEachTask(method_.host, threads_, images_ * blocks_, [&](int64_t task, uint32_t worker) {
      const int64_t image = task / blocks_;
      const Interval pixels = ShareOf(pixels_, task % blocks_, blocks_, method_.product.tile_rows());
      const int64_t first = image * pixels_ + pixels.begin;
      const int64_t depth = method_.depth;
      float* scaled = workspace + worker * scratch_floats_;
      const ScaleColumnsArguments scaling{input + first * depth, stages[0].gate + image * depth, depth, scaled};
      method_.scale(&scaling, 0, pixels.size());
      method_.product.Run({.a = scaled,
                           .a_stride = depth,
                           .depth = depth,
                           .b = stages[0].weights,
                           .columns = method_.columns,
                           .epilogue = stages[0].epilogue.From(first, 0)},
                          {0, pixels.size()});
    });
  }

 private:
  const Gated& method_;
  int64_t images_;
  int64_t pixels_;  // Of one image.
  int64_t threads_;
  int64_t blocks_;
  int64_t scratch_floats_;
};

std::unique_ptr<ConvPlan> Gated::Plan(ExtentsView input) const { return std::make_unique<GatedPlan>(*this, input); }

}  // namespace

std::unique_ptr<ConvMethod> GatedMethod(Codegen& codegen, const Convolution& conv) {
  return std::make_unique<Gated>(codegen, conv);
}

}  // namespace upflow::cpu
