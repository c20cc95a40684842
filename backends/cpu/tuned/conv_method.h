#pragma once

// The ways to compute a float32 convolution. All write channels-last.

#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "backends/cpu/family.h"
#include "backends/cpu/tuned/fusion.h"
#include "backends/cpu/tuned/product.h"
#include "backends/cpu/tuned/prologue.h"
#include "graph/ops/image/window.h"

namespace upflow::cpu {

// A Conv or ConvTranspose node with its epilogue.
struct Convolution {
  ops::Conv op;
  std::optional<ops::ConvTranspose> transposed;
  ValueId input;
  ValueId weights;
  Extents weight_dims;
  bool weights_are_packed;  // Else they are packed at each launch.
  Fusion fusion;
  Dim result_width;
  Prologue prologue;
  ValueId mean = kNoValue;  // Optional: that of each channel of each image of the result.

  int64_t input_channels() const { return transposed ? weight_dims[0] : weight_dims[1] * op.group; }
  int64_t output_channels() const { return transposed ? weight_dims[1] * op.group : weight_dims[0]; }
  // Rounding errors grow with the root of a sum's length. Speech models amplify them a hundredfold, so convolutions
  // along one axis give up a little speed for sums in short runs.
  bool sums_in_runs() const { return op.window.rank() == 1; }
  int64_t taps() const { return CountOf(op.window.kernel); }
  // Of one group of a Conv.
  Product::Weights AsWeights() const {
    return {.depth = taps() * weight_dims[1],
            .columns = output_channels() / op.group,
            .activation = fusion.activation,
            .has_runs = sums_in_runs(),
            .may_balance = weights_are_packed && weight_dims[1] % kBalancedTerms == 0};
  }
};

// What one convolution reads and writes at a launch, besides its input.
struct ConvOperands {
  const float* weights;  // Packed.
  EpilogueArguments epilogue;
  kit::Tensors tensors;  // For the prologue and the mean.
};

// A method, for one shape of input.
class ConvPlan {
 public:
  virtual ~ConvPlan() = default;
  virtual int64_t workspace_floats() const = 0;
  virtual void Run(const float* input, std::span<const ConvOperands> stages, float* workspace) const = 0;
};

// Computes one convolution, or a chain of them, which are its stages. It outlives its plans.
class ConvMethod {
 public:
  virtual ~ConvMethod() = default;
  virtual int64_t PackedFloats(size_t stage) const = 0;
  virtual void Pack(size_t stage, const float* weights, float* packed) const = 0;
  // For an input that gives a result with at least one element.
  virtual std::unique_ptr<ConvPlan> Plan(ExtentsView input) const = 0;
};

// Any Conv, as a matrix product over its windows. It also reads a row-major input.
std::unique_ptr<ConvMethod> DirectMethod(Codegen& codegen, const Convolution& conv, Layout input_layout);

std::unique_ptr<ConvMethod> StagedMethod(Codegen& codegen, const Convolution& conv);
std::unique_ptr<ConvMethod> TransposedMethod(Codegen& codegen, const Convolution& conv);

// The size of tile with which Winograd's method clearly beats the direct one, or 0.
int WinogradTile(const Convolution& conv, const Type& result, const Target& target);
std::unique_ptr<ConvMethod> WinogradMethod(Codegen& codegen, const Convolution& conv, int tile);

// Also if its groups have several channels, so long as those are few.
bool IsDepthwise(const Convolution& conv, const Target& target);
bool IsPointwise(const Convolution& conv);
// The stages are a depthwise convolution, perhaps with an ungrouped one before it or a pointwise one after it. Only
// the one before reads a row-major input.
std::unique_ptr<ConvMethod> DepthwiseMethod(Codegen& codegen, std::span<const Convolution> stages, Layout input_layout);

}  // namespace upflow::cpu
