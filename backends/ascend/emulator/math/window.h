#pragma once

// The sliding window of convolution and pooling, over the axes of [N, C, ...] that follow C.

#include "backends/ascend/emulator/math/value.h"

namespace upflow::emulator {

// Each list has one entry per spatial axis.
struct Window {
  Dims kernel;
  Dims strides;
  Dims dilations;
  Dims pads_before;
  Dims pads_after;
  bool ceil_mode = false;
  bool transposed = false;
  Dims output_padding;  // When transposed.

  // What a tap holds in place of an offset into the input.
  static constexpr int64_t kInPadding = -1;
  static constexpr int64_t kBeyondPadding = -2;

  Result<Dims> OutputExtents(const Value& x) const;
  // For each kernel position, then each output position: the offset that it reads within one input channel.
  Dims Taps(const Dims& input, const Dims& output) const;
};

Value MaxPool(const Value& x, const Window& window);
// The offset of each maximum within its channel, as i64.
Value MaxPoolOffsets(const Value& x, const Window& window);
// A `divisor` of 0 divides by the number of taps.
Value AveragePool(const Value& x, const Window& window, bool count_padding, int64_t divisor);

}  // namespace upflow::emulator
