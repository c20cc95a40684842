#pragma once

// A matrix product or a convolution of bytes, and the two ways to compute it.

#include <memory>
#include <optional>

#include "backends/cpu/quantized/chain_kernel.h"
#include "graph/ops/image/window.h"

namespace upflow::cpu {

struct ByteProduct {
  ValueId a = kNoValue;
  ValueId a_scale = kNoValue;
  ValueId a_zero = kNoValue;
  ValueId b = kNoValue;
  ValueId b_scale = kNoValue;
  ValueId b_zero = kNoValue;
  ValueId bias = kNoValue;
  std::optional<ops::Conv> conv;  // Along one axis or two.
  bool b_is_packed = false;       // Else it is packed at each launch.
  bool has_exact_sums = true;     // Then they wrap around, as int32 does. Else they stand for real numbers.
  float divisor = 1;

  // Refuses a depth at which the sums could wrap around when they must not.
  Status CheckDepth(int64_t depth) const;
  // `group` is the size of those in which A is staged.
  SumArguments Arguments(kit::Tensors tensors, const Target& target, int group) const;
};

// The bits to flip in a byte to have it signed, or unsigned. That keeps the order, and moves the zero point by 128.
inline uint8_t FlipFor(DType dtype, bool is_signed) { return (dtype == DType::kInt8) == is_signed ? 0 : 0x80; }

// An axis along which each output reads one input.
inline ops::WindowAxis PlainAxis(int64_t extent) {
  return {.input = extent, .output = extent, .kernel = 1, .stride = 1, .dilation = 1, .pad_begin = 0, .pad_end = 0};
}
// The vertical axis and the horizontal one. A convolution along one axis has a single line.
std::array<ops::WindowAxis, 2> PlaneAxes(const ops::Conv& conv, ExtentsView input);

// Any product. It also reads a row-major image of up to this many channels.
inline constexpr int64_t kMostPlanes = 4;
std::unique_ptr<kit::Kernel> MatrixKernel(const kit::KernelSpec& spec, Codegen& codegen, const ByteProduct& product,
                                          Chain chain);

// A convolution with one filter for each channel, and constant weights and zero points.
std::unique_ptr<kit::Kernel> DepthwiseKernel(const kit::KernelSpec& spec, Codegen& codegen, const ByteProduct& product,
                                             Chain chain);

}  // namespace upflow::cpu
