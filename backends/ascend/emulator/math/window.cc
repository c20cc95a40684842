#include "backends/ascend/emulator/math/window.h"

#include <algorithm>
#include <cmath>

namespace upflow::emulator {
namespace {

// `taps` holds the offsets that one output reads in `channel`.
Value Pool(const Value& x, const Window& window, aclDataType type,
           std::function<Cell(const Cells& channel, const Dims& taps)> kernel) {
  UF_ASSIGN_OR_RETURN(const Dims output, window.OutputExtents(x));
  const Dims input = Part(x.dims(), 2, x.rank());
  return Compute(type, Join(Part(x.dims(), 0, 2), output), {x}, Value::kArithmetic | Value::kNeedsWorkspace,
                 [=, channels = x.dim(0) * x.dim(1), kernel = std::move(kernel)](Operands in, Cell* out) {
                   const Dims table = window.Taps(input, output);
                   const int64_t outputs = CountOf(output);
                   Cells channel(CountOf(input));
                   Dims taps(CountOf(window.kernel));
                   for (int64_t c = 0; c < channels; ++c) {
                     in[0].Read(c * std::ssize(channel), std::ssize(channel), channel.data());
                     for (int64_t o = 0; o < outputs; ++o) {
                       for (size_t k = 0; k < taps.size(); ++k) taps[k] = table[k * outputs + o];
                       *out++ = kernel(channel, taps);
                     }
                   }
                   return Ok();
                 });
}

int64_t OffsetOfMax(const Cells& channel, const Dims& taps) {
  int64_t best = -1;
  for (const int64_t tap : taps) {
    if (tap >= 0 && (best < 0 || IsLess(ACL_DOUBLE, channel[best], channel[tap]))) best = tap;
  }
  return best;
}

}  // namespace

Result<Dims> Window::OutputExtents(const Value& x) const {
  UF_RETURN_IF_ERROR(x.status());
  for (const Dims* list : {&kernel, &strides, &dilations, &pads_before, &pads_after}) {
    const int64_t lowest = list == &pads_before || list == &pads_after ? 0 : 1;
    UF_EMU_REQUIRE(!list->empty() && std::ssize(*list) == x.rank() - 2 && std::ranges::min(*list) >= lowest,
                   "the window's {} needs a value of at least {} for each spatial axis of {}", Show(*list), lowest, x);
  }
  Dims extents;
  for (size_t axis = 0; axis < kernel.size(); ++axis) {
    const int64_t input = x.dims()[axis + 2];
    const int64_t stride = strides[axis];
    const int64_t overhang = (kernel[axis] - 1) * dilations[axis] + 1 - pads_before[axis] - pads_after[axis];
    const int64_t room = input - overhang + (ceil_mode ? stride - 1 : 0);
    int64_t extent = room < 0 ? 0 : room / stride + 1;
    if (ceil_mode && (extent - 1) * stride >= input + pads_before[axis]) --extent;
    if (transposed) extent = (input - 1) * stride + overhang + output_padding[axis];
    UF_EMU_REQUIRE(extent > 0, "a window of {} leaves no output on axis {} of {}", Show(kernel), axis + 2, x);
    extents.push_back(extent);
  }
  return extents;
}

Dims Window::Taps(const Dims& input, const Dims& output) const {
  const int64_t outputs = CountOf(output);
  const Dims kernel_steps = ContiguousStrides(kernel);
  const Dims output_steps = ContiguousStrides(output);
  Dims taps(CountOf(kernel) * outputs, 0);
  for (int64_t i = 0; i < std::ssize(taps); ++i) {
    for (size_t axis = 0; axis < kernel.size(); ++axis) {
      const int64_t reach = i / outputs / kernel_steps[axis] % kernel[axis] * dilations[axis] - pads_before[axis];
      const int64_t o = i % outputs / output_steps[axis] % output[axis];
      int64_t at = o * strides[axis] + reach;
      if (transposed) at = (o - reach) % strides[axis] == 0 ? (o - reach) / strides[axis] : -1;
      if (at < 0 || at >= input[axis]) {
        taps[i] = std::min(taps[i], at >= input[axis] + pads_after[axis] ? kBeyondPadding : kInPadding);
      } else if (taps[i] >= 0) {
        taps[i] = taps[i] * input[axis] + at;
      }
    }
  }
  return taps;
}

Value MaxPool(const Value& x, const Window& window) {
  return Pool(x, window, x.type(), [](const Cells& channel, const Dims& taps) {
    const int64_t best = OffsetOfMax(channel, taps);
    return best >= 0 ? channel[best] : Cell{.real = -HUGE_VAL};
  });
}

Value MaxPoolOffsets(const Value& x, const Window& window) {
  return Pool(x, window, ACL_INT64,
              [](const Cells& channel, const Dims& taps) { return Cell{.whole = OffsetOfMax(channel, taps)}; });
}

Value AveragePool(const Value& x, const Window& window, bool count_padding, int64_t divisor) {
  return Pool(x, window, x.type(), [=](const Cells& channel, const Dims& taps) {
    double sum = 0;
    int64_t count = 0;
    for (const int64_t tap : taps) {
      if (tap >= 0) sum += channel[tap].real;
      if (tap >= 0 || (count_padding && tap == Window::kInPadding)) ++count;
    }
    return Cell{.real = sum / (divisor != 0 ? divisor : count)};
  });
}

}  // namespace upflow::emulator
