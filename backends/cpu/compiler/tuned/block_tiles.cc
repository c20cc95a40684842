#include "backends/cpu/compiler/tuned/block_tiles.h"

#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/dot_products.h"
#include "backends/cpu/compiler/tuned/block_reader.h"

namespace upflow::cpu {
namespace {

using enum Scalar;
using Arguments = BlockProductArguments;

constexpr int kTileElements = kTileRegisterRows * kStepTerms;
constexpr int kStepElements = 2 * kTileElements;  // Of A or of B.

Value StepsOf(const Value& depth) { return (depth + (kStepTerms - 1)) / kStepTerms; }

// Writes one step of a panel as two tiles, in whose rows each column has two terms side by side.
void ExpandStep(Builder& b, const BlockFormat& format, const BlockReader& panel, const Value& step,
                const Pointer& tiles) {
  const int lanes = b.target().float_lanes();
  std::vector<int> interleaved(2 * lanes);
  for (int i = 0; i < 2 * lanes; ++i) interleaved[i] = i / 2 + i % 2 * lanes;
  const Value block = step / (format.block_size() / kStepTerms);
  const std::vector<Value> scales = panel.Scales(block);
  const std::vector<Value> zero_points = panel.NegatedZeroPoints(block);
  const int word_rows = kStepTerms / format.fields();
  b.For(0, word_rows, [&](const Value& row) {
    const std::vector<Value> words = panel.Words(step * word_rows + row);
    const Pointer first_pair = tiles + row * (format.fields() / 2 * kStepTerms);
    for (int i = 0; i < format.vectors; ++i) {
      const auto weights = [&](int field) {
        return panel.Affine(words[i], field, scales[i], zero_points[i] * scales[i]);
      };
      for (int pair = 0; pair < format.fields() / 2; ++pair) {
        const Value both = RoundToBf16(weights(2 * pair), weights(2 * pair + 1));
        (first_pair + (i * kTileElements + pair * kStepTerms)).Store(Shuffle(both, both, interleaved));
      }
    }
  });
}

// Two tiles down and two across.
void MultiplyGroup(Builder& b, const Pointer& a, const Pointer& weights, const Value& steps, const Value& is_first,
                   const Pointer& sums) {
  const Value stride = b.Argument(offsetof(Arguments, sum_stride));
  const auto sum_tile = [&](int index) { return TileRegister(b, index); };
  const auto a_tile = [&](int down) { return TileRegister(b, 4 + down); };
  const auto b_tile = [&](int across) { return TileRegister(b, 6 + across); };
  const auto place = [&](int index) {
    return sums + stride * (index / 2 * kTileRegisterRows) + index % 2 * b.target().float_lanes();
  };
  b.If(
      is_first,
      [&] {
        for (int i = 0; i < 4; ++i) sum_tile(i).Zero();
      },
      [&] {
        for (int i = 0; i < 4; ++i) sum_tile(i).Stream(place(i), stride);
      });
  b.For(0, steps * kStepElements, kStepElements, [&](const Value& step) {
    for (int i = 0; i < 4; ++i) {
      const int down = i / 2;
      const int across = i % 2;
      if (across == 0) a_tile(down).Stream(a + step + down * kTileElements, kStepTerms);
      if (down == 0) b_tile(across).Load(weights + step + across * kTileElements, kStepTerms);
      sum_tile(i).AddProduct(a_tile(down), kBF16, b_tile(across), kBF16);
    }
  });
  for (int i = 0; i < 4; ++i) sum_tile(i).Store(place(i), stride);
}

}  // namespace

void Generate(Builder& b, const TileRoundingCode& /*code*/) {
  using Rounding = BlockRoundingArguments;
  const int lanes = b.target().float_lanes();
  const Value depth = b.Argument(offsetof(Rounding, depth));
  b.For(b.begin(), (b.end() + (kStepRows - 1)) & -kStepRows, [&](const Value& row) {
    const Pointer from = b.PointerArgument(offsetof(Rounding, a), kF32) + row * depth;
    const Pointer to = b.PointerArgument(offsetof(Rounding, rounded), kBF16) +
                       row / kStepRows * StepsOf(depth) * kStepElements + row % kStepRows * kStepTerms;
    const Value terms = Select(row < b.end(), depth, 0);
    b.For(0, depth, kStepTerms, [&](const Value& k) {
      const auto load = [&](const Value& first) {
        return (from + first).Load(lanes, b.FirstLanes(terms - first, lanes));
      };
      (to + k * kStepRows).Store(RoundToBf16(load(k), load(k + lanes)));
    });
  });
}

void Generate(Builder& b, const TileProductCode& code) {
  const int width = code.format.vectors * b.target().float_lanes();
  const Value steps = StepsOf(b.Argument(offsetof(Arguments, depth)));
  const Value passes = (steps + (kPassSteps - 1)) / kPassSteps;
  const Value pass_steps = (steps + passes - 1) / passes;
  const Pointer expanded = b.PointerArgument(offsetof(Arguments, scratch), kBF16);
  const Pointer former_tiles = ConfigureTiles(b);
  b.For(0, steps, pass_steps, [&](const Value& first) {
    const Value count = Min(steps - first, pass_steps);
    b.For(0, b.Argument(offsetof(Arguments, panels)), [&](const Value& index) {
      const BlockReader panel(b, code.format, index, BlockReader::Ahead::kSameRowOfNextPanel);
      b.For(0, count, [&](const Value& step) {
        ExpandStep(b, code.format, panel, first + step, expanded + step * kStepElements);
      });
      b.For(b.begin(), b.end(), kStepRows, [&](const Value& row) {
        const Pointer a =
            b.PointerArgument(offsetof(Arguments, a), kBF16) + (row / kStepRows * steps + first) * kStepElements;
        const Pointer sums = b.PointerArgument(offsetof(Arguments, sums), kF32) +
                             (row - b.begin()) * b.Argument(offsetof(Arguments, sum_stride)) + index * width;
        MultiplyGroup(b, a, expanded, count, first == 0, sums);
      });
    });
  });
  RestoreTiles(b, former_tiles);
}

}  // namespace upflow::cpu
