// Positions are in the order 0, +p, -p, (+q, -q,) infinity. Each transform is applied to columns and then to rows.

#include "backends/cpu/compiler/tuned/winograd.h"

#include <cmath>
#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/tuned/epilogue_writer.h"

namespace upflow::cpu {
namespace {

using enum Scalar;
using Line = std::vector<Value>;

constexpr double kP = kWinogradPoints[0];
constexpr double kQ = kWinogradPoints[1];

Line LineOf(int size, const std::function<Value(int)>& element) {
  Line line(size);
  for (int i = 0; i < size; ++i) line[i] = element(i);
  return line;
}

// Each result is the dot product of `d` with the coefficients of the polynomial whose roots are all the other points.
Line TransformInput(const Line& d) {
  if (d.size() == 4) {
    return {MulAdd(d[0], -kP * kP, d[2]), MulAdd(d[1], kP, d[2]), MulAdd(d[1], -kP, d[2]),
            MulAdd(d[1], -kP * kP, d[3])};
  }
  const auto outermost = [&](int first) {
    return MulAdd(d[first], kP * kP * kQ * kQ, MulAdd(d[first + 2], -kP * kP - kQ * kQ, d[first + 4]));
  };
  Line line = {outermost(0)};
  for (const auto& [point, other] : {std::pair(kP, kQ), std::pair(kQ, kP)}) {
    const Value even = MulAdd(d[2], -other * other, d[4]);
    const Value odd = MulAdd(d[1], -other * other, d[3]);
    line.push_back(MulAdd(odd, point, even));
    line.push_back(MulAdd(odd, -point, even));
  }
  line.push_back(outermost(1));
  return line;
}

// Output i is the sum of each product times its point to the power of i.
Line TransformOutput(const Line& products) {
  const int tile = products.size() - 2;
  return LineOf(tile, [&](int i) {
    Value sum;
    if (i == 0) sum = products.front();
    if (i == tile - 1) sum = products.back();
    for (int pair = 0; pair < tile / 2; ++pair) {
      const Value& plus = products[1 + 2 * pair];
      const Value& minus = products[2 + 2 * pair];
      const Value both = i % 2 == 0 ? plus + minus : plus - minus;
      const double power = std::pow(kWinogradPoints[pair], i);
      sum = sum.empty() ? both * power : MulAdd(both, power, sum);
    }
    return sum;
  });
}

// One vector of channels of one tile.
struct Place {
  Value first_row;  // Of the tile's image, within the batch.
  Value y;
  Value x;
  Value channel;
  Value mask;
  Pointer transformed;
};

// The WinogradSide with which both structs of arguments begin.
struct Side {
  explicit Side(Builder& b)
      : height(b.Argument(offsetof(WinogradSide, height))),
        width(b.Argument(offsetof(WinogradSide, width))),
        channels(b.Argument(offsetof(WinogradSide, channels))),
        position_stride(b.Argument(offsetof(WinogradSide, position_stride))) {}

  void ForEachPlace(int tile, bool ragged, const std::function<void(const Place&)>& body) const {
    Builder& b = height.builder();
    const int lanes = b.target().float_lanes();
    const Value tiles_y = b.Argument(offsetof(WinogradSide, tiles_y));
    const Value tiles_x = b.Argument(offsetof(WinogradSide, tiles_x));
    b.For(b.begin(), b.end(), [&](const Value& index) {
      Place place{.first_row = index / tiles_x / tiles_y * height,
                  .y = index / tiles_x % tiles_y * tile,
                  .x = index % tiles_x * tile};
      const Pointer transformed = b.PointerArgument(offsetof(WinogradSide, transformed), kF32) +
                                  (index - b.begin()) * b.Argument(offsetof(WinogradSide, tile_stride));
      b.For(0, channels, lanes, [&](const Value& channel) {
        place.channel = channel;
        if (ragged) place.mask = b.FirstLanes(channels - channel, lanes);
        place.transformed = transformed + channel;
        body(place);
      });
    });
  }

  Value height;
  Value width;
  Value channels;
  Value position_stride;
};

}  // namespace

void Generate(Builder& b, const WinogradInputCode& code) {
  using Arguments = WinogradInputArguments;
  const int lanes = b.target().float_lanes();
  const int size = code.tile + 2;
  const Side side(b);
  const Pointer halfway = b.StackArray(kF32, size * size * lanes);
  const Pointer zeros = b.StackArray(kF32, lanes);
  zeros.Store(b.Constant({kF32, lanes}, 0));
  side.ForEachPlace(code.tile, code.ragged, [&](const Place& place) {
    const Pointer input = b.PointerArgument(offsetof(Arguments, input), kF32) + place.channel;
    const Value top = place.y - b.Argument(offsetof(Arguments, pad_top));
    const Value left = place.x - b.Argument(offsetof(Arguments, pad_left));
    b.For(0, size, [&](const Value& row) {
      const Value y = top + row;
      const Value usable_width = Cast(Select(Cast(y, kU64) < Cast(side.height, kU64), side.width, 0), kU64);
      const Pointer pixels = input + ((place.first_row + y) * side.width + left) * side.channels;
      const Line line = TransformInput(LineOf(size, [&](int i) {
        return Select(Cast(left + i, kU64) < usable_width, pixels + side.channels * i, zeros).Load(lanes, place.mask);
      }));
      for (int i = 0; i < size; ++i) (halfway + (row * size + i) * lanes).Store(line[i]);
    });
    b.For(0, size, [&](const Value& column) {
      const Line line =
          TransformInput(LineOf(size, [&](int i) { return (halfway + (column + i * size) * lanes).Load(lanes); }));
      for (int i = 0; i < size; ++i) (place.transformed + (column + i * size) * side.position_stride).Store(line[i]);
    });
  });
}

void Generate(Builder& b, const WinogradOutputCode& code) {
  const int lanes = b.target().float_lanes();
  const int size = code.tile + 2;
  const Side side(b);
  const EpilogueWriter epilogue(b, offsetof(WinogradOutputArguments, epilogue), code.activation);
  const Pointer halfway = b.StackArray(kF32, code.tile * size * lanes);
  side.ForEachPlace(code.tile, code.ragged, [&](const Place& place) {
    b.For(0, size, [&](const Value& column) {
      const Line line = TransformOutput(LineOf(
          size, [&](int i) { return (place.transformed + (column + i * size) * side.position_stride).Load(lanes); }));
      for (int i = 0; i < code.tile; ++i) (halfway + (column + i * size) * lanes).Store(line[i]);
    });
    const EpilogueWriter::Columns operands = epilogue.From(place.channel);
    const Value bias = epilogue.LoadBias(operands, 0, place.mask);
    b.For(0, Min(side.height - place.y, code.tile), [&](const Value& row) {
      const Line line =
          TransformOutput(LineOf(size, [&](int i) { return (halfway + (row * size + i) * lanes).Load(lanes); }));
      const Value first_pixel = (place.first_row + place.y + row) * side.width + place.x;
      for (int i = 0; i < code.tile; ++i) {
        b.If(place.x + i < side.width,
             [&] { epilogue.Store(line[i], bias, operands, first_pixel + i, 0, place.mask); });
      }
    });
  });
}

}  // namespace upflow::cpu
