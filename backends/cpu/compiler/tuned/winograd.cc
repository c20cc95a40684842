// Positions are in the order 0, +p, -p, (+q, -q,) infinity. Each transform is applied to columns and then to rows.

#include "backends/cpu/compiler/tuned/winograd.h"

#include <cmath>
#include <limits>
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

  void ForEachPlace(int tile, bool ragged, const std::function<void(const Place&)>& body,
                    const std::function<void(const Value& index)>& after_tile = {}) const {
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
      if (after_tile) after_tile(index);
    });
  }

  Value height;
  Value width;
  Value channels;
  Value position_stride;
};

// Compares the energy of each tile of input with that of the 2x2 pixels at its centre, of which every window holds one.
class Screen {
 public:
  Screen(Builder& b, const Side& side, int tile)
      : b_(b),
        side_(side),
        tile_(tile),
        zero_(b.Constant({kF32, b.target().float_lanes()}, 0)),
        total_(b.Declare(zero_)) {
    for (int i = 0; i < 4; ++i) centre_.push_back(b.Declare(zero_));
  }

  void AddLine(const Line& pixels) const {
    Value sum;
    for (const Value& pixel : pixels) sum = sum.empty() ? pixel * pixel : MulAdd(pixel, pixel, sum);
    total_.Set(total_.Get() + sum);
  }

  // A centre in the padding moves to the nearest real pixels.
  void AddCentre(const Place& place, const Pointer& input, const Pointer& zeros, const Value& top,
                 const Value& left) const {
    const auto along = [&](const Value& start, const Value& extent, int step) {
      return Min(Max(Min(start + tile_ / 2, extent - 2), 0) + step, extent - 1);
    };
    for (int i = 0; i < std::ssize(centre_); ++i) {
      const Value y = along(top, side_.height, i / 2);
      const Value x = along(left, side_.width, i % 2);
      const Pointer address = input + ((place.first_row + y) * side_.width + x) * side_.channels;
      const Value pixel = Select(side_.height * side_.width > 0, address, zeros).Load(zero_.lanes(), place.mask);
      centre_[i].Set(MulAdd(pixel, pixel, centre_[i].Get()));
    }
  }

  void FinishTile(const Value& index) const {
    const auto take = [&](const Variable& sums) {
      const Value sum = ReduceSum(sums.Get());
      sums.Set(zero_);
      return sum;
    };
    Value least;
    for (const Variable& pixel : centre_) least = least.empty() ? take(pixel) : Min(least, take(pixel));
    const Value limit = Min(least * kWinogradEnergyRatio, std::numeric_limits<float>::max());
    const Value place = index - b_.Argument(offsetof(WinogradInputArguments, first_tile));
    (b_.PointerArgument(offsetof(WinogradInputArguments, suspects), kU8) + place)
        .Store(Cast(~(take(total_) <= limit), kU8));
  }

 private:
  Builder& b_;
  const Side& side_;
  int tile_;
  Value zero_;
  Variable total_;
  std::vector<Variable> centre_;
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
  const Screen screen(b, side, code.tile);
  const auto transform = [&](const Place& place) {
    const Pointer input = b.PointerArgument(offsetof(Arguments, input), kF32) + place.channel;
    const Value top = place.y - b.Argument(offsetof(Arguments, pad_top));
    const Value left = place.x - b.Argument(offsetof(Arguments, pad_left));
    b.For(0, size, [&](const Value& row) {
      const Value y = top + row;
      const Value usable_width = Cast(Select(Cast(y, kU64) < Cast(side.height, kU64), side.width, 0), kU64);
      const Pointer pixels = input + ((place.first_row + y) * side.width + left) * side.channels;
      const Line loaded = LineOf(size, [&](int i) {
        return Select(Cast(left + i, kU64) < usable_width, pixels + side.channels * i, zeros).Load(lanes, place.mask);
      });
      screen.AddLine(loaded);
      const Line line = TransformInput(loaded);
      for (int i = 0; i < size; ++i) (halfway + (row * size + i) * lanes).Store(line[i]);
    });
    screen.AddCentre(place, input, zeros, top, left);
    b.For(0, size, [&](const Value& column) {
      const Line line =
          TransformInput(LineOf(size, [&](int i) { return (halfway + (column + i * size) * lanes).Load(lanes); }));
      for (int i = 0; i < size; ++i) (place.transformed + (column + i * size) * side.position_stride).Store(line[i]);
    });
  };
  side.ForEachPlace(code.tile, code.ragged, transform, [&](const Value& index) { screen.FinishTile(index); });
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
