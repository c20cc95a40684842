#include "backends/cpu/compiler/tuned/block_quantized.h"

#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/tuned/epilogue_writer.h"

namespace upflow::cpu {
namespace {

using enum Scalar;

// Reads the BlockPanels that lie at `offset` in the arguments. Rows and blocks count on from panel to panel.
class PanelReader {
 public:
  PanelReader(Builder& b, size_t offset, const BlockFormat& format)
      : b_(b),
        format_(format),
        lanes_(b.target().float_lanes()),
        words_(b.PointerArgument(offset + offsetof(BlockPanels, words), kU32)),
        scales_(b.PointerArgument(offset + offsetof(BlockPanels, scales), kF32)),
        zero_points_(b.PointerArgument(offset + offsetof(BlockPanels, zero_points), kF32)) {}

  std::vector<Value> Words(const Value& row) const { return Stream(words_, row, kWordBytesAhead); }
  std::vector<Value> Scales(const Value& block) const { return Stream(scales_, block, kWordBytesAhead / 4); }

  std::vector<Value> NegatedZeroPoints(const Value& block) const {
    if (!format_.has_zero_points) {
      return std::vector(format_.vectors, b_.Constant({kF32, lanes_}, -(1 << (format_.bits - 1))));
    }
    std::vector<Value> vectors = Stream(zero_points_, block, kWordBytesAhead / 4);
    for (Value& vector : vectors) vector = -vector;
    return vectors;
  }

  // A field minus its zero point. It is converted where it lies in its half of the word, and moved down by the
  // multiplication that comes free with the subtraction.
  Value Centred(const Value& words, int field, const Value& negated_zero_point) const {
    const int position = field * format_.bits;
    const Value half = position < 16 ? words : words >> 16;
    const Value in_place = Cast(Bitcast(half & (((1 << format_.bits) - 1) << position % 16), kI32), kF32);
    return position % 16 == 0 ? in_place + negated_zero_point
                              : MulAdd(in_place, 1.0 / (1 << position % 16), negated_zero_point);
  }

 private:
  static constexpr int kWordBytesAhead = 4096;

  std::vector<Value> Stream(const Pointer& rows, const Value& index, int bytes_ahead) const {
    const int width = format_.vectors * lanes_;
    const Pointer row = rows + index * width;
    for (int line = 0; line < width * 4; line += 64) (row.As(kU8) + (bytes_ahead + line)).Prefetch();
    std::vector<Value> vectors(format_.vectors);
    for (int i = 0; i < format_.vectors; ++i) vectors[i] = (row + i * lanes_).Load(lanes_);
    return vectors;
  }

  Builder& b_;
  BlockFormat format_;
  int lanes_;
  Pointer words_;
  Pointer scales_;
  Pointer zero_points_;
};

std::vector<Variable> DeclareSums(Builder& b, int count) {
  std::vector<Variable> sums;
  sums.reserve(count);
  for (int i = 0; i < count; ++i) sums.push_back(b.Declare(b.Constant({kF32, b.target().float_lanes()}, 0)));
  return sums;
}

// Even and odd fields have sums of their own, so that a multiply-add need not wait for the one before.
void AddBlock(Builder& b, const BlockFormat& format, const PanelReader& panels, const Value& block, const Pointer& a,
              std::span<const Variable> totals) {
  const std::vector<Variable> sums = DeclareSums(b, 2 * format.vectors);
  const std::vector<Value> zero_points = panels.NegatedZeroPoints(block);
  b.For(0, format.block_words, [&](const Value& row) {
    const std::vector<Value> words = panels.Words(block * format.block_words + row);
    for (int field = 0; field < format.fields(); ++field) {
      const Value factor = (a + row * format.fields() + field).Load();
      for (int i = 0; i < format.vectors; ++i) {
        const Variable& sum = sums[2 * i + field % 2];
        sum.Set(MulAdd(panels.Centred(words[i], field, zero_points[i]), factor, sum.Get()));
      }
    }
  });
  const std::vector<Value> scales = panels.Scales(block);
  for (int i = 0; i < format.vectors; ++i) {
    totals[i].Set(MulAdd(sums[2 * i].Get() + sums[2 * i + 1].Get(), scales[i], totals[i].Get()));
  }
}

}  // namespace

void Generate(Builder& b, const BlockRowCode& code) {
  using Arguments = BlockRowArguments;
  const BlockFormat& format = code.format;
  const int lanes = b.target().float_lanes();
  const int width = format.vectors * lanes;
  const PanelReader panels(b, offsetof(Arguments, b), format);
  const EpilogueWriter epilogue(b, offsetof(Arguments, epilogue), code.activation);
  const Pointer a = b.PointerArgument(offsetof(Arguments, a), kF32);
  const Value blocks = b.Argument(offsetof(Arguments, blocks));
  const Value columns = b.Argument(offsetof(Arguments, columns));
  const Pointer stored = b.StackArray(kF32, width);
  b.For(0, (columns + (width - 1)) / width, [&](const Value& panel) {
    const std::vector<Variable> totals = DeclareSums(b, format.vectors);
    b.For(0, blocks, [&](const Value& block) {
      AddBlock(b, format, panels, panel * blocks + block, a + block * (format.block_words * format.fields()), totals);
    });
    for (int i = 0; i < format.vectors; ++i) (stored + i * lanes).Store(totals[i].Get());
    epilogue.StoreRow(stored, panel * width, Min((panel + 1) * width, columns));
  });
}

void Generate(Builder& b, const BlockExpansionCode& code) {
  using Arguments = BlockExpansionArguments;
  const BlockFormat& format = code.format;
  const int lanes = b.target().float_lanes();
  const int width = format.vectors * lanes;
  const PanelReader panels(b, offsetof(Arguments, b), format);
  b.For(b.begin(), b.end(), [&](const Value& row) {
    const std::vector<Value> words = panels.Words(row);
    const std::vector<Value> scales = panels.Scales(row / format.block_words);
    const std::vector<Value> zero_points = panels.NegatedZeroPoints(row / format.block_words);
    const Pointer floats =
        b.PointerArgument(offsetof(Arguments, floats), kF32) + (row - b.begin()) * (format.fields() * width);
    for (int field = 0; field < format.fields(); ++field) {
      for (int i = 0; i < format.vectors; ++i) {
        (floats + (field * width + i * lanes)).Store(panels.Centred(words[i], field, zero_points[i]) * scales[i]);
      }
    }
  });
}

}  // namespace upflow::cpu
