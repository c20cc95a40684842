#pragma once

// The geometry of convolutions and pools. Axes here are the spatial ones: axis 0 is a tensor's axis 2.

#include <cstddef>
#include <cstdint>
#include <optional>
#include <vector>

#include "graph/ops/definition.h"

namespace upflow::ops {

// One axis for real extents. Tap k of output o reads input o * stride + k * dilation - pad_begin. In a transposed
// convolution, tap k of input i adds to output i * stride + k * dilation - pad_begin, and pads may be negative.
struct WindowAxis {
  int64_t input;
  int64_t output;
  int64_t kernel;
  int64_t stride;
  int64_t dilation;
  int64_t pad_begin;
  int64_t pad_end;  // The last window of a pool may reach beyond it. No average counts those taps.
};

enum class AutoPad : uint8_t { kExplicit, kSameUpper, kSameLower };  // VALID is explicit, with zeros.

// Once it is Completed(), every list has one entry for each axis.
struct Window {
  Extents kernel;
  Extents strides;
  Extents dilations;
  Extents pads_begin;  // Zeros unless kExplicit: the others depend on the input, so ask Resolve().
  Extents pads_end;
  AutoPad auto_pad;
  bool ceil_mode;
  bool may_overhang = false;  // A window that exceeds the padded input by less than a stride is clipped, not dropped.

  // The strides, dilations and pads, as the node spells them.
  static Window Parse(AttributeReader& read);
  // Checks the lists, and fills in their defaults.
  Result<Window> Completed(Extents kernel_shape) const;

  size_t rank() const { return kernel.size(); }
  int64_t Reach(size_t axis) const { return (kernel[axis] - 1) * dilations[axis] + 1; }
  Dim OutputExtent(size_t axis, const Dim& input) const;
  // `input` is the whole [N, C, ...].
  std::vector<WindowAxis> Resolve(ExtentsView input) const;
};

// Weights are [M, C / group, kernel...].
struct Conv {
  Window window;
  int64_t group;

  static Result<Conv> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  double Flops(const Work& work) const;
  // Completes the window.
  Result<Conv> For(ExtentsView weights) const;
  // For the rules of Conv and of operators like it. Nothing if a rank is unknown. It checks no element type.
  Result<std::optional<Shape>> ResultShape(const InferContext& context, size_t data, size_t weights) const;
};

// Weights are [C, M / group, kernel...].
struct ConvTranspose {
  Window window;  // Its OutputExtent() and Resolve() are not those of this operator.
  int64_t group;
  Extents output_padding;
  Extents output_shape;  // Empty unless the model fixes it.

  static Result<ConvTranspose> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  double Flops(const Work& work) const;
  // Completes the window and the lists.
  Result<ConvTranspose> For(ExtentsView weights) const;
  Dim OutputExtent(size_t axis, const Dim& input) const;
  // output = (input - 1) * stride + reach + output_padding - pad_begin - pad_end.
  std::vector<WindowAxis> Resolve(ExtentsView input) const;
};

// MaxPool, AveragePool, LpPool and MaxUnpool, with the window complete. Padding never wins a maximum.
struct Pool {
  Window window;
  bool count_include_pad;
  bool column_major_indices;
  int64_t p;

  static Result<Pool> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  double Flops(const Work& work) const;
  // The geometry of MaxUnpool.
  ConvTranspose Inverse() const { return {window, 1, Extents(window.rank()), {}}; }
};

struct GlobalLpPool {
  int64_t p;

  static Result<GlobalLpPool> Parse(AttributeReader& read);
  Result<Types> Infer(const InferContext& context) const;
  void Decompose(Builder& b) const;
};

}  // namespace upflow::ops
