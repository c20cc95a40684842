#include "backends/cpu/compiler/tuned/block_quantized.h"

#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/tuned/block_reader.h"
#include "backends/cpu/compiler/tuned/epilogue_writer.h"

namespace upflow::cpu {
namespace {

using enum Scalar;

std::vector<Variable> DeclareSums(Builder& b, int count) {
  std::vector<Variable> sums;
  sums.reserve(count);
  for (int i = 0; i < count; ++i) sums.push_back(b.Declare(b.Constant({kF32, b.target().float_lanes()}, 0)));
  return sums;
}

// Even and odd fields have sums of their own, so that a multiply-add need not wait for the one before.
void AddBlock(Builder& b, const BlockFormat& format, const BlockReader& panel, const Value& block, const Pointer& a,
              std::span<const Variable> totals) {
  const std::vector<Variable> sums = DeclareSums(b, 2 * format.vectors);
  const std::vector<Value> zero_points = panel.NegatedZeroPoints(block);
  b.For(0, format.block_words, [&](const Value& row) {
    const std::vector<Value> words = panel.Words(block * format.block_words + row);
    for (int field = 0; field < format.fields(); ++field) {
      const Value factor = (a + row * format.fields() + field).Load();
      for (int i = 0; i < format.vectors; ++i) {
        const Variable& sum = sums[2 * i + field % 2];
        sum.Set(MulAdd(panel.Affine(words[i], field, 1, zero_points[i]), factor, sum.Get()));
      }
    }
  });
  const std::vector<Value> scales = panel.Scales(block);
  for (int i = 0; i < format.vectors; ++i) {
    totals[i].Set(MulAdd(sums[2 * i].Get() + sums[2 * i + 1].Get(), scales[i], totals[i].Get()));
  }
}

}  // namespace

void Generate(Builder& b, const BlockRowCode& code) {
  using Arguments = BlockProductArguments;
  const BlockFormat& format = code.format;
  const int lanes = b.target().float_lanes();
  const Pointer a = b.PointerArgument(offsetof(Arguments, a), kF32);
  b.For(0, b.Argument(offsetof(Arguments, panels)), [&](const Value& index) {
    const BlockReader panel(b, format, index);
    const std::vector<Variable> totals = DeclareSums(b, format.vectors);
    b.For(0, b.Argument(offsetof(Arguments, b.blocks)),
          [&](const Value& block) { AddBlock(b, format, panel, block, a + block * format.block_size(), totals); });
    const Pointer sums = b.PointerArgument(offsetof(Arguments, sums), kF32) + index * (format.vectors * lanes);
    for (int i = 0; i < format.vectors; ++i) (sums + i * lanes).Store(totals[i].Get());
  });
}

void Generate(Builder& b, const BlockExpansionCode& code) {
  const BlockFormat& format = code.format;
  const int lanes = b.target().float_lanes();
  const int width = format.vectors * lanes;
  const BlockReader panel(b, format, 0);
  b.For(b.begin(), b.end(), [&](const Value& row) {
    const std::vector<Value> words = panel.Words(row);
    const std::vector<Value> scales = panel.Scales(row / format.block_words);
    const std::vector<Value> zero_points = panel.NegatedZeroPoints(row / format.block_words);
    const Pointer floats = b.PointerArgument(offsetof(BlockProductArguments, scratch), kF32) +
                           (row - b.begin()) * (format.fields() * width);
    for (int field = 0; field < format.fields(); ++field) {
      for (int i = 0; i < format.vectors; ++i) {
        (floats + (field * width + i * lanes)).Store(panel.Affine(words[i], field, 1, zero_points[i]) * scales[i]);
      }
    }
  });
}

void Generate(Builder& b, const BlockEpilogueCode& code) {
  using Arguments = BlockEpilogueArguments;
  const int lanes = b.target().float_lanes();
  const EpilogueWriter epilogue(b, offsetof(Arguments, epilogue), code.activation, kSideBySide);
  const Value columns = b.Argument(offsetof(Arguments, columns));
  b.For(b.begin(), b.end(), [&](const Value& row) {
    const Value first_sum = row * b.Argument(offsetof(Arguments, sum_stride));
    const auto finish = [&](const Value& column, int count, const Value& mask) {
      const auto load = [&](size_t sums) { return (b.PointerArgument(sums, kF32) + first_sum + column).Load(count); };
      const EpilogueWriter::Columns place = epilogue.Down(epilogue.From(column), row);
      const Value sums = load(offsetof(Arguments, sums));
      epilogue.StoreTogether({&sums, 1}, place.bias.Load(count, mask), {&place, 1}, mask);
      if (code.is_gated) place.result.Store(place.result.Load(count, mask) * load(offsetof(Arguments, factors)), mask);
    };
    const int width = kSideBySide * lanes;
    const Value whole = columns - columns % width;
    b.For(0, whole, width, [&](const Value& column) { finish(column, width, {}); });
    b.ForVectors(whole, columns, lanes, [&](const Value& column, const Value& mask) { finish(column, lanes, mask); });
  });
}

}  // namespace upflow::cpu
