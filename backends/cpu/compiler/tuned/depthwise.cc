#include "backends/cpu/compiler/tuned/depthwise.h"

#include <algorithm>
#include <map>
#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/tuned/epilogue_writer.h"

namespace upflow::cpu {
namespace {

using enum Scalar;
using Arguments = DepthwiseArguments;

class DepthwiseWriter {
 public:
  DepthwiseWriter(Builder& b, const DepthwiseCode& code)
      : b_(b),
        code_(code),
        lanes_(b.target().float_lanes()),
        epilogue_(b, offsetof(Arguments, epilogue), code.activation),
        width_(b.Argument(offsetof(Arguments, width))),
        pixel_stride_(b.Argument(offsetof(Arguments, pixel_stride))),
        zeros_(b.StackArray(kF32, std::max(lanes_, code.group))) {
    zeros_.Store(b.Constant({kF32, std::max(lanes_, code.group)}, 0));
    for (int output = 0; output < code_.strip; ++output) {
      for (int tap = 0; tap < code.kernel_x; ++tap) {
        uses_[output * code.stride_x + tap * code.dilation_x].push_back({output, tap});
      }
    }
  }

  void Write() {
    const Value channels = b_.Argument(offsetof(Arguments, channels));
    const Value output_width = b_.Argument(offsetof(Arguments, output_width));
    // Outermost, so that which of a strip's columns exist is worked out once.
    b_.For(0, output_width, code_.strip, [&](const Value& x) {
      b_.For(b_.begin(), b_.end(), [&](const Value& y) {
        b_.For(0, channels, lanes_, [&](const Value& channel) {
          const Value mask = code_.ragged ? b_.FirstLanes(channels - channel, lanes_) : Value();
          const EpilogueWriter::Columns operands = epilogue_.Down(epilogue_.From(channel), y * output_width + x);
          const Value strip = y * ((output_width + (code_.strip - 1)) / code_.strip) + x / code_.strip;
          Finish(SumStrip(y, x, channel, mask), output_width - x, operands, strip * pixel_stride_ + channel, mask);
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
        b_.PointerArgument(offsetof(Arguments, weights), kF32) + channel * kernel_y * (code_.group * code_.kernel_x);
    std::vector<Variable> sums;
    sums.reserve(code_.strip);
    for (int i = 0; i < code_.strip; ++i) sums.push_back(b_.Declare(b_.Constant({kF32, lanes_}, 0)));

    b_.For(0, kernel_y, [&](const Value& tap_y) {
      const Value row = top + tap_y * b_.Argument(offsetof(Arguments, dilation_y));
      b_.If(IsWithin(row, b_.Argument(offsetof(Arguments, height))), [&] {
        const Pointer input = b_.PointerArgument(offsetof(Arguments, input), kF32) +
                              (code_.group > lanes_ ? channel & -code_.group : channel);
        const Pointer pixel = input + (row * width_ + left) * pixel_stride_;
        const Pointer row_weights = weights + tap_y * (code_.group * code_.kernel_x * lanes_);
        if (code_.group > 1) return AddGroupedRow(pixel, left, row_weights, mask, sums);
        AddRow(pixel, left, row_weights, mask, sums);
      });
    });
    return sums;
  }

  // With so few terms in a sum, each instruction that the epilogue can do without counts.
  void Finish(std::span<const Variable> sums, const Value& outputs_left, const EpilogueWriter::Columns& pixel,
              const Value& strip_offset, const Value& mask) {
    const Value bias = epilogue_.LoadBias(pixel, 0, mask);
    const Pointer strip_sums = b_.PointerArgument(offsetof(Arguments, strip_sums), kF32);
    const auto finish_any = [&] {
      const std::vector<Value> results = StoreAny(sums, outputs_left, pixel, bias, mask);
      b_.If(~strip_sums.IsNull(), [&] {
        const auto store_sum = [&](bool is_whole) {
          Value sum = results[0];
          for (int i = 1; i < code_.strip; ++i)
            sum = sum + (is_whole ? results[i] : Select(outputs_left > i, results[i], 0));
          (strip_sums + strip_offset).Store(sum, mask);
        };
        b_.If(outputs_left >= code_.strip, [&] { store_sum(true); }, [&] { store_sum(false); });
      });
    };
    if (code_.activation != Activation::kClamp || code_.ragged) return finish_any();
    const auto only_clamp = [&] {
      EpilogueWriter::Columns place = pixel;
      for (const Variable& sum : sums) {
        epilogue_.StoreAfter(EpilogueWriter::Steps::kScaleAndClamp, sum.Get(), bias, place, 0);
        place = epilogue_.Down(place, 1);
      }
    };
    b_.If((outputs_left >= code_.strip) & strip_sums.IsNull() & ~epilogue_.HasAddend(), only_clamp, finish_any);
  }

  // Outputs past the end of the row go to the place of its last, which is stored after them.
  std::vector<Value> StoreAny(std::span<const Variable> sums, const Value& outputs_left,
                              const EpilogueWriter::Columns& pixel, const Value& bias, const Value& mask) {
    const int together = SideBySide(b_.target());
    std::vector<Value> stored(code_.strip);
    for (int end = code_.strip; end > 0; end -= together) {
      std::vector<Value> results;
      std::vector<EpilogueWriter::Columns> places;
      for (int i = std::max(end - together, 0); i < end; ++i) {
        results.push_back(sums[i].Get());
        places.push_back(epilogue_.Down(pixel, Min(outputs_left - 1, i)));
      }
      const Value all = epilogue_.StoreTogether(results, bias, places, mask);
      for (int i = 0; i < std::ssize(results); ++i) stored[end - results.size() + i] = Slice(all, i * lanes_, lanes_);
    }
    return stored;
  }

  // Loads each input pixel once. The branches repeat from channel to channel, so they predict well. With the usual
  // padding, only the columns at the ends of a whole strip can be missing, and one test does for those between.
  void AddRow(const Pointer& first, const Value& left, const Pointer& row_weights, const Value& mask,
              std::span<const Variable> sums) {
    const std::vector<Value> weights = LoadWeights(row_weights);
    const auto add_columns = [&](int begin, int end, bool tests) {
      for (auto column = uses_.lower_bound(begin); column != uses_.lower_bound(end); ++column) {
        const auto add = [&] {
          Add((first + pixel_stride_ * column->first).Load(lanes_, mask), column->second, weights, sums);
        };
        tests ? b_.If(IsWithin(left + column->first, width_), add) : add();
      }
    };
    const int end = uses_.rbegin()->first + 1;
    const int margin = (code_.kernel_x - 1) * code_.dilation_x / 2;
    add_columns(0, margin, true);
    b_.If((left + margin >= 0) & (left + (end - margin) <= width_), [&] { add_columns(margin, end - margin, false); },
          [&] { add_columns(margin, end - margin, true); });
    add_columns(end - margin, end, true);
  }

  // The same once for each channel of a group, which is spread over that group's lanes.
  void AddGroupedRow(const Pointer& first, const Value& left, const Pointer& row_weights, const Value& mask,
                     std::span<const Variable> sums) {
    std::vector<Pointer> pixels;
    pixels.reserve(uses_.size());
    for (const auto& [column, uses] : uses_) {
      pixels.push_back(Select(IsWithin(left + column, width_), first + pixel_stride_ * column, zeros_));
    }
    const auto add_channel = [&](const Value& member, const std::function<Value(const Pointer&)>& spread) {
      const std::vector<Value> weights = LoadWeights(row_weights + member * (code_.kernel_x * lanes_));
      auto pixel = pixels.begin();
      for (const auto& [column, uses] : uses_) Add(spread(*pixel++), uses, weights, sums);
    };
    if (code_.group >= lanes_) {
      return b_.For(0, code_.group, [&](const Value& member) {
        add_channel(member, [&](const Pointer& pixel) { return Broadcast((pixel + member).Load(), lanes_); });
      });
    }
    std::vector<int> picks(lanes_);
    for (int member = 0; member < code_.group; ++member) {
      for (int lane = 0; lane < lanes_; ++lane) picks[lane] = lane - lane % code_.group + member;
      add_channel(b_.Int(member), [&](const Pointer& pixel) {
        const Value channels = pixel.Load(lanes_, mask);
        return Shuffle(channels, channels, picks);
      });
    }
  }

  std::vector<Value> LoadWeights(const Pointer& row) const {
    std::vector<Value> weights(code_.kernel_x);
    for (int tap = 0; tap < code_.kernel_x; ++tap) weights[tap] = (row + tap * lanes_).Load(lanes_);
    return weights;
  }

  static void Add(const Value& input, std::span<const Use> uses, std::span<const Value> weights,
                  std::span<const Variable> sums) {
    for (const auto [output, tap] : uses) sums[output].Set(MulAdd(input, weights[tap], sums[output].Get()));
  }

  Builder& b_;
  DepthwiseCode code_;
  int lanes_;
  EpilogueWriter epilogue_;
  Value width_;
  Value pixel_stride_;
  Pointer zeros_;
  std::map<int, std::vector<Use>> uses_;  // By input column, from the strip's first.
};

}  // namespace

void Generate(Builder& b, const AverageLinesCode& /*code*/) {
  using Arguments = AverageLinesArguments;
  constexpr int kRun = 32;  // Terms that are summed apart, which keeps a long line's rounding error small.
  const int lanes = b.target().float_lanes();
  const Value length = b.Argument(offsetof(Arguments, length));
  const Value stride = b.Argument(offsetof(Arguments, pixel_stride));
  const Value channels = b.Argument(offsetof(Arguments, channels));
  const Value factor = 1 / Cast(b.Argument(offsetof(Arguments, count)), kF32);
  b.For(b.begin(), b.end(), [&](const Value& line) {
    const Pointer first = b.PointerArgument(offsetof(Arguments, lines), kF32) + line * length * stride;
    const Pointer mean =
        b.PointerArgument(offsetof(Arguments, means), kF32) + line * b.Argument(offsetof(Arguments, mean_stride));
    const auto average = [&](const Value& channel, int width, const Value& mask) {
      const Variable total = b.Declare(b.Constant({kF32, width}, 0));
      b.For(0, length, kRun, [&](const Value& start) {
        const Variable sum = b.Declare(b.Constant({kF32, width}, 0));
        b.For(start * stride, Min(start + kRun, length) * stride, stride,
              [&](const Value& at) { sum.Set(sum.Get() + (first + channel + at).Load(width, mask)); });
        total.Set(MulAdd(sum.Get(), factor, total.Get()));
      });
      (mean + channel).Store(total.Get(), mask);
    };
    const Value whole = channels & (-2 * lanes);
    b.For(0, whole, 2 * lanes, [&](const Value& channel) { average(channel, 2 * lanes, {}); });
    b.For(whole, channels, lanes,
          [&](const Value& channel) { average(channel, lanes, b.FirstLanes(channels - channel, lanes)); });
  });
}

void Generate(Builder& b, const DepthwiseCode& code) { DepthwiseWriter(b, code).Write(); }

}  // namespace upflow::cpu
