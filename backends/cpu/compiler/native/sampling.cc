#include "backends/cpu/compiler/native/sampling.h"

#include <cmath>
#include <vector>

#include "backends/cpu/compiler/builder.h"

namespace upflow::cpu {
namespace {

using enum Scalar;
using Padding = GridSampleCode::Padding;

// A weight of zero means that the pixel is not seen, even if it is infinite.
struct Tap {
  Value offset;
  Value weight;
};

// One axis of an image. Coordinates are float64, since float32 would leave few digits to interpolate a wide one by.
class Axis {
 public:
  Axis(const GridSampleCode& code, const Value& extent) : code_(code), extent_(Cast(extent, kF64)) {}

  std::vector<Tap> TapsAt(const Value& normalized) const {
    constexpr double kFarAway = 0x1p52;
    const Value fraction = (Cast(normalized, kF64) + 1) * 0.5;
    Value x = code_.align_corners ? fraction * (extent_ - 1) : fraction * extent_ - 0.5;
    // A float32 grid can only hit a tie to its own precision.
    if (code_.taps_per_axis == 1) x = Cast(Cast(x, kF32), kF64);
    const Value is_nan = IsNan(x);
    x = Select(is_nan, 0, Min(Max(x, -kFarAway), kFarAway));
    std::vector<Tap> taps = code_.taps_per_axis == 4 ? CubicTaps(x) : NearTaps(Confined(x));
    for (Tap& tap : taps) {
      const Value is_inside = (tap.offset >= 0) & (tap.offset < extent_);
      tap = {Cast(Select(is_inside, tap.offset, 0), kI32), Select(is_nan, NAN, Select(is_inside, tap.weight, 0))};
    }
    return taps;
  }

 private:
  // Brings a coordinate into the image, unless what lies outside is zero.
  Value Confined(Value x) const {
    if (code_.padding == Padding::kZeros) return x;
    if (code_.padding == Padding::kReflection) {
      const double edge = code_.align_corners ? 0 : -0.5;
      const Value period = Max(2 * (extent_ - (1 + 2 * edge)), 1);
      x = Abs(x - edge - period * RoundToEven((x - edge) / period)) + edge;
    }
    return Min(Max(x, 0), extent_ - 1);
  }

  std::vector<Tap> NearTaps(const Value& x) const {
    if (code_.taps_per_axis == 1) return {{RoundToEven(x), x.builder().Constant({kF32, x.lanes()}, 1)}};
    const Value below = Floor(x);
    return {{below, Cast(below + 1 - x, kF32)}, {below + 1, Cast(x - below, kF32)}};
  }

  // Keys' kernel, with a = -0.75.
  std::vector<Tap> CubicTaps(const Value& x) const {
    const Value below = Floor(x);
    const Value t = Cast(x - below, kF32);
    const Value u = Cast(below + 1 - x, kF32);
    const auto inner = [](const Value& distance) {
      return MulAdd(MulAdd(distance, 1.25, -2.25) * distance, distance, 1);
    };
    return {{Confined(below - 1), -0.75 * t * u * u},
            {Confined(below), inner(t)},
            {Confined(below + 1), inner(u)},
            {Confined(below + 2), -0.75 * u * t * t}};
  }

  const GridSampleCode& code_;
  Value extent_;
};

// Moves a pair of taps, of which one may lie outside a row, to two neighbours within it.
void Adjoin(std::vector<Tap>& pair, const Value& extent) {
  const Value first = Min(Select(pair[0].weight != 0, pair[0].offset, Max(pair[1].offset - 1, 0)), extent - 2);
  const auto at = [&](const Value& offset) {
    return Tap{offset, Select(pair[0].offset == offset, pair[0].weight, 0) +
                           Select(pair[1].offset == offset, pair[1].weight, 0)};
  };
  pair = {at(first), at(first + 1)};
}

// The pixels at `offsets`, and those after them.
std::vector<Value> GatherPairs(const Pointer& image, const Value& offsets) {
  const Value pairs = Bitcast((image + offsets).As(kF64).Gather(offsets.builder().Constant(offsets.type(), 0)), kF32);
  std::vector<Value> sides;
  for (const int side : {0, 1}) {
    std::vector<int> picks(offsets.lanes());
    for (int lane = 0; lane < offsets.lanes(); ++lane) picks[lane] = 2 * lane + side;
    sides.push_back(Shuffle(pairs, pairs, picks));
  }
  return sides;
}

std::vector<Tap> TapsOfPoints(Builder& b, const GridSampleCode& code, const Value& first, const Value& mask) {
  const int lanes = b.target().float_lanes();
  const Pointer grid = b.PointerArgument(offsetof(GridSampleArguments, grid), kF32) + first * code.axes;
  std::vector<Tap> taps;
  for (int axis = code.axes - 1; axis >= 0; --axis) {
    const Value extent = b.Argument(offsetof(GridSampleArguments, extents) + axis * sizeof(int64_t));
    std::vector<Tap> along = Axis(code, extent).TapsAt((grid + axis).Gather(b.Iota({kI32, lanes}) * code.axes, mask));
    if (axis == 0 && code.in_pairs) Adjoin(along, Cast(extent, kI32));
    std::vector<Tap> both;
    for (const Tap& outer : taps) {
      for (const Tap& inner : along) {
        both.push_back({outer.offset * Cast(extent, kI32) + inner.offset,
                        Select((outer.weight == 0) | (inner.weight == 0), 0, outer.weight * inner.weight)});
      }
    }
    taps = taps.empty() ? std::move(along) : std::move(both);
  }
  return taps;
}

}  // namespace

void Generate(Builder& b, const GridSampleCode& code) {
  using Arguments = GridSampleArguments;
  const int lanes = b.target().float_lanes();
  const Pointer scratch = b.PointerArgument(offsetof(Arguments, scratch), kF32);
  const auto weights = [&](const Value& first, int tap) {
    return scratch + ((first - b.begin()) * (2 * code.taps()) + 2 * tap * lanes);
  };
  const auto offsets = [&](const Value& first, int tap) { return (weights(first, tap) + lanes).As(kI32); };
  b.For(b.begin(), b.end(), lanes, [&](const Value& first) {
    for (int tap = 0; const Tap& found : TapsOfPoints(b, code, first, b.FirstLanes(b.end() - first, lanes))) {
      weights(first, tap).Store(found.weight);
      offsets(first, tap++).Store(found.offset);
    }
  });
  b.For(0, b.Argument(offsetof(Arguments, channels)), [&](const Value& channel) {
    const Value pixels = b.Argument(offsetof(Arguments, pixels));
    const Pointer image = b.PointerArgument(offsetof(Arguments, image), kF32) + channel * pixels;
    const Pointer result =
        b.PointerArgument(offsetof(Arguments, result), kF32) + channel * b.Argument(offsetof(Arguments, points));
    b.ForVectors(b.begin(), b.end(), lanes, [&](const Value& first, const Value& mask) {
      Value sum = b.Constant({kF32, lanes}, 0);
      for (int tap = 0; tap < code.taps();) {
        const Value at = offsets(first, tap).Load(lanes);
        for (const Value& pixel : code.in_pairs ? GatherPairs(image, at) : std::vector{image.Gather(at)}) {
          const Value weight = weights(first, tap++).Load(lanes);
          sum = MulAdd(weight, Select(weight != 0, pixel, 0), sum);
        }
      }
      (result + first).Store(sum, mask);
      // The next channel is read at the same places, far from where the processor would look ahead.
      (image + pixels + offsets(first, code.taps() - 1).Load()).Prefetch(Pointer::Cache::kL2);
    });
  });
}

void Generate(Builder& b, const PoolBinCode& code) {
  using Arguments = PoolBinArguments;
  const int lanes = 4 * b.target().float_lanes();
  const auto for_taps = [&](size_t list, size_t count, const std::function<void(const Tap&)>& body) {
    const Pointer taps = b.PointerArgument(list, kU8);
    b.For(0, b.Argument(count) * sizeof(BinTap), sizeof(BinTap), [&](const Value& at) {
      body({(taps + at + offsetof(BinTap, offset)).As(kI64).Load(),
            (taps + at + offsetof(BinTap, weight)).As(kF32).Load()});
    });
  };
  b.ForVectors(b.begin(), b.end(), lanes, [&](const Value& channel, const Value& mask) {
    const Pointer image = b.PointerArgument(offsetof(Arguments, image), kF32) + channel;
    const Variable pooled = b.Declare(b.Constant({kF32, lanes}, code.takes_maximum ? -INFINITY : 0.0F));
    for_taps(offsetof(Arguments, rows), offsetof(Arguments, row_count), [&](const Tap& y) {
      for_taps(offsetof(Arguments, columns), offsetof(Arguments, column_count), [&](const Tap& x) {
        const Value pixel = (image + y.offset + x.offset).Load(lanes, mask);
        const Value weight = y.weight * x.weight;
        pooled.Set(code.takes_maximum ? Max(pooled.Get(), weight * pixel) : MulAdd(weight, pixel, pooled.Get()));
      });
    });
    (b.PointerArgument(offsetof(Arguments, result), kF32) + channel).Store(pooled.Get(), mask);
  });
}

}  // namespace upflow::cpu
