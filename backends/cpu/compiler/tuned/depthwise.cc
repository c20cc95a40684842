#include "backends/cpu/compiler/tuned/depthwise.h"

#include <map>
#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/tuned/epilogue_writer.h"

namespace upflow::cpu {
namespace {

using enum Scalar;
using Arguments = DepthwiseArguments;

// Outputs that are summed together. With a row of up to 7 weights and an input, that is 15 registers.
constexpr int kStrip = 7;

class DepthwiseWriter {
 public:
  DepthwiseWriter(Builder& b, const DepthwiseCode& code)
      : b_(b),
        code_(code),
        lanes_(b.target().float_lanes()),
        epilogue_(b, offsetof(Arguments, epilogue), code.activation),
        width_(b.Argument(offsetof(Arguments, width))),
        pixel_stride_(b.Argument(offsetof(Arguments, pixel_stride))) {
    for (int output = 0; output < kStrip; ++output) {
      for (int tap = 0; tap < code.kernel_x; ++tap) {
        uses_[output * code.stride_x + tap * code.dilation_x].push_back({output, tap});
      }
    }
  }

  void Write() {
    const Value channels = b_.Argument(offsetof(Arguments, channels));
    const Value output_width = b_.Argument(offsetof(Arguments, output_width));
    // Outermost, so that which of a strip's columns exist is worked out once.
    b_.For(0, output_width, kStrip, [&](const Value& x) {
      b_.For(b_.begin(), b_.end(), [&](const Value& y) {
        b_.For(0, channels, lanes_, [&](const Value& channel) {
          const Value mask = code_.ragged ? b_.FirstLanes(channels - channel, lanes_) : Value();
          const EpilogueWriter::Columns operands = epilogue_.Down(epilogue_.From(channel), y * output_width + x);
          Finish(SumStrip(y, x, channel, mask), output_width - x, operands, mask);
        });
      });
    });
  }

 private:
  struct Use {
    int output;
    int tap;
  };

  static Value IsWithin(const Value& index, const Value& extent) { return Cast(index, kU64) < Cast(extent, kU64); }

  std::vector<Variable> SumStrip(const Value& y, const Value& x, const Value& channel, const Value& mask) {
    const Value kernel_y = b_.Argument(offsetof(Arguments, kernel_y));
    const Value top = y * b_.Argument(offsetof(Arguments, stride_y)) - b_.Argument(offsetof(Arguments, pad_top));
    const Value left = x * code_.stride_x - b_.Argument(offsetof(Arguments, pad_left));
    const Pointer weights =
        b_.PointerArgument(offsetof(Arguments, weights), kF32) + channel * kernel_y * code_.kernel_x;
    std::vector<Variable> sums;
    sums.reserve(kStrip);
    for (int i = 0; i < kStrip; ++i) sums.push_back(b_.Declare(b_.Constant({kF32, lanes_}, 0)));

    b_.For(0, kernel_y, [&](const Value& tap_y) {
      const Value row = top + tap_y * b_.Argument(offsetof(Arguments, dilation_y));
      b_.If(IsWithin(row, b_.Argument(offsetof(Arguments, height))), [&] {
        const Pointer input = b_.PointerArgument(offsetof(Arguments, input), kF32) + channel;
        AddRow(input + (row * width_ + left) * pixel_stride_, left, weights + tap_y * (code_.kernel_x * lanes_), mask,
               sums);
      });
    });
    return sums;
  }

  // Outputs past the end of the row go to the place of its last, which is stored after them.
  void Finish(std::span<const Variable> sums, const Value& outputs_left, const EpilogueWriter::Columns& pixel,
              const Value& mask) {
    const Value bias = epilogue_.LoadBias(pixel, 0, mask);
    for (int end = kStrip; end > 0; end -= kSideBySide) {
      std::vector<Value> results;
      std::vector<EpilogueWriter::Columns> places;
      for (int i = std::max(end - kSideBySide, 0); i < end; ++i) {
        results.push_back(sums[i].Get());
        places.push_back(epilogue_.Down(pixel, Min(outputs_left - 1, i)));
      }
      epilogue_.StoreTogether(results, bias, places, mask);
    }
  }

  // Loads each input pixel once. The branches repeat from channel to channel, so they predict well.
  void AddRow(Pointer pixel, const Value& left, const Pointer& row_weights, const Value& mask,
              std::span<const Variable> sums) {
    std::vector<Value> weights(code_.kernel_x);
    for (int tap = 0; tap < code_.kernel_x; ++tap) weights[tap] = (row_weights + tap * lanes_).Load(lanes_);
    int previous = 0;
    for (const auto& column : uses_) {
      pixel = pixel + pixel_stride_ * (column.first - previous);
      previous = column.first;
      b_.If(IsWithin(left + column.first, width_), [&] {
        const Value input = pixel.Load(lanes_, mask);
        for (const auto [output, tap] : column.second)
          sums[output].Set(MulAdd(input, weights[tap], sums[output].Get()));
      });
    }
  }

  Builder& b_;
  DepthwiseCode code_;
  int lanes_;
  EpilogueWriter epilogue_;
  Value width_;
  Value pixel_stride_;
  std::map<int, std::vector<Use>> uses_;  // By input column, from the strip's first.
};

}  // namespace

void Generate(Builder& b, const DepthwiseCode& code) { DepthwiseWriter(b, code).Write(); }

}  // namespace upflow::cpu
