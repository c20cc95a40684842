// A pointwise convolution with a prologue. Each task brings a few pixels through the prologue into its own scratch, so
// the joined, normalised or gated tensor is never written.

#include <algorithm>
#include <cmath>

#include "backends/cpu/compiler/tuned/staging.h"
#include "backends/cpu/tuned/conv_method.h"
#include "backends/cpu/tuned/product.h"

namespace upflow::cpu {
namespace {

struct Staged final : public ConvMethod {
  Staged(Codegen& codegen, const Convolution& conv)
      : host(codegen.host()),
        prologue(conv.prologue),
        depth(conv.input_channels()),
        columns(conv.output_channels()),
        product(Product::ForWeights(codegen, conv.AsWeights())) {
    if (prologue.norm || prologue.gate != kNoValue) scale = codegen.Code(ScaleColumnsCode{prologue.norm.has_value()});
  }

  int64_t PackedFloats(size_t /*stage*/) const override { return product.PackedFloats(depth, columns); }
  void Pack(size_t /*stage*/, const float* weights, float* packed) const override {
    product.Pack(FiltersAsMatrix(weights, columns, depth, 1), packed);
  }
  std::unique_ptr<ConvPlan> Plan(ExtentsView input) const override;

  kit::Host host;
  const Prologue& prologue;
  int64_t depth;
  int64_t columns;
  Product product;
  EntryPoint scale = nullptr;
};

class StagedPlan final : public ConvPlan {
 public:
  StagedPlan(const Staged& method, ExtentsView input)
      : method_(method),
        pixels_(CountOf(input.subspan(2))),
        tiling_(method.product.Tile(method.host, 1, input[0] * pixels_, method.depth, method.columns,
                                    /*copies_rows=*/true)) {}

  // The norm's factors come last.
  int64_t workspace_floats() const override { return tiling_.workspace_floats() + method_.depth; }

  void Run(const float* /*input*/, std::span<const ConvOperands> stages, float* workspace) const override {
    const Product& product = method_.product;
    const ConvOperands& operands = stages[0];
    const ScaleColumnsArguments scaling = Scaling(operands.tensors, workspace + tiling_.workspace_floats());
    product.ForEachBlock(method_.host, tiling_, workspace, [&](ProductBlock block) {
      float* staged = block.scratch + product.ScratchFloats(block.rows.size(), method_.depth);
      if (block.rows_are_new) Stage(operands.tensors, scaling, block.rows, staged);
      const MatrixArguments arguments{.a = staged,
                                      .a_stride = method_.depth,
                                      .depth = method_.depth,
                                      .b = operands.weights,
                                      .columns = method_.columns,
                                      .epilogue = operands.epilogue.From(block.rows.begin, 0)};
      block.rows = {0, block.rows.size()};
      product.RunBlock(arguments, block);
    });
  }

 private:
  // For the first image and the first channel.
  ScaleColumnsArguments Scaling(kit::Tensors tensors, float* factors) const {
    const Prologue& prologue = method_.prologue;
    if (!prologue.norm) return {.factors = prologue.gate == kNoValue ? nullptr : FloatsOf(tensors[prologue.gate])};
    const Prologue::Norm& norm = *prologue.norm;
    const float* scales = FloatsOf(tensors[norm.scale]);
    const float* variances = FloatsOf(tensors[norm.variance]);
    for (int64_t i = 0; i < method_.depth; ++i) factors[i] = scales[i] / std::sqrt(variances[i] + norm.epsilon);
    return {.factors = factors,
            .centers = FloatsOf(tensors[norm.mean]),
            .biases = FloatsOf(tensors[norm.bias]),
            .lowest = norm.rectifies ? 0 : -INFINITY};
  }

  void Stage(kit::Tensors tensors, ScaleColumnsArguments scaling, Interval rows, float* staged) const {
    const Prologue& prologue = method_.prologue;
    const int64_t depth = method_.depth;
    int64_t channel = 0;
    scaling.to_stride = depth;
    for (const ValueId piece : prologue.pieces) {
      const int64_t width = tensors[piece].dims[1];
      // A gate changes from image to image.
      for (int64_t row = rows.begin, end = 0; row < rows.end; row = end) {
        const int64_t image = prologue.gate == kNoValue ? 0 : row / pixels_;
        end = prologue.gate == kNoValue ? rows.end : std::min((image + 1) * pixels_, rows.end);
        ScaleColumnsArguments part = scaling;
        part.from = FloatsOf(tensors[piece]) + row * width;
        part.to = staged + (row - rows.begin) * depth + channel;
        part.columns = width;
        part.first_column = image * depth + channel;
        if (method_.scale != nullptr) {
          method_.scale(&part, 0, end - row);
        } else {
          for (int64_t i = 0; i < end - row; ++i) std::copy_n(part.from + i * width, width, part.to + i * depth);
        }
      }
      channel += width;
    }
  }

  const Staged& method_;
  int64_t pixels_;  // Of one image.
  Tiling tiling_;
};

std::unique_ptr<ConvPlan> Staged::Plan(ExtentsView input) const { return std::make_unique<StagedPlan>(*this, input); }

}  // namespace

std::unique_ptr<ConvMethod> StagedMethod(Codegen& codegen, const Convolution& conv) {
  return std::make_unique<Staged>(codegen, conv);
}

}  // namespace upflow::cpu
