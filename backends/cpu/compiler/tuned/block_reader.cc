#include "backends/cpu/compiler/tuned/block_reader.h"

namespace upflow::cpu {
namespace {

using enum Scalar;
using Arguments = BlockProductArguments;

constexpr int kLineBytes = 64;
constexpr int kWordBytesAhead = 4096;
constexpr int kScaleBytesAhead = 1024;

}  // namespace

BlockReader::BlockReader(Builder& b, const BlockFormat& format, const Value& panel, Ahead ahead)
    : b_(b),
      format_(format),
      ahead_(ahead),
      lanes_(b.target().float_lanes()),
      width_(format.vectors * lanes_),
      blocks_(b.Argument(offsetof(Arguments, b.blocks))) {
  const Value column = b.Constant({kI64}, panel) * width_;
  words_ = b.PointerArgument(offsetof(Arguments, b.words), kU32) + column * blocks_ * format.block_words;
  scales_ = b.PointerArgument(offsetof(Arguments, b.scales), kU8) + column * format.ScaleBytes(blocks_);
  zero_points_ = b.PointerArgument(offsetof(Arguments, b.zero_points), kU8) + column * format.ScaleBytes(blocks_);
}

std::vector<Value> BlockReader::Words(const Value& row) const {
  const Pointer words = words_ + row * width_;
  Prefetch(words, kWordBytesAhead, blocks_ * (format_.block_words * 4));
  return Vectors(words);
}

std::vector<Value> BlockReader::NegatedZeroPoints(const Value& block) const {
  if (!format_.has_zero_points) {
    return std::vector(format_.vectors, b_.Constant({kF32, lanes_}, -format_.default_zero_point()));
  }
  std::vector<Value> vectors = PerBlock(zero_points_, block);
  for (Value& vector : vectors) vector = -vector;
  return vectors;
}

// The field is converted where it lies in its half of the word, and moved down by the multiplication.
Value BlockReader::Affine(const Value& words, int field, const Value& factor, const Value& addend) const {
  const int position = field * format_.bits;
  const Value half = position < 16 ? words : words >> 16;
  const Value in_place = Cast(Bitcast(half & (((1 << format_.bits) - 1) << position % 16), kI32), kF32);
  return MulAdd(in_place, b_.Constant(in_place.type(), factor) * (1.0 / (1 << position % 16)), addend);
}

std::vector<Value> BlockReader::PerBlock(const Pointer& panel, const Value& block) const {
  const Pointer floats = panel.As(kF32);
  const Pointer row = (format_.has_half_scales ? (floats + width_).As(kF16) : floats) + block * width_;
  Prefetch(row, kScaleBytesAhead, format_.ScaleBytes(blocks_));
  std::vector<Value> vectors = Vectors(row);
  if (!format_.has_half_scales) return vectors;
  const std::vector<Value> powers = Vectors(floats);
  for (int i = 0; i < format_.vectors; ++i) vectors[i] = Cast(vectors[i], kF32) * powers[i];
  return vectors;
}

std::vector<Value> BlockReader::Vectors(const Pointer& row) const {
  std::vector<Value> vectors(format_.vectors);
  for (int i = 0; i < format_.vectors; ++i) vectors[i] = (row + i * lanes_).Load(lanes_);
  return vectors;
}

void BlockReader::Prefetch(const Pointer& row, int bytes_ahead, const Value& column_bytes) const {
  for (int line = 0; line < width_ * SizeOf(row.element()); line += kLineBytes) {
    if (ahead_ == Ahead::kWhatFollows) {
      (row.As(kU8) + (bytes_ahead + line)).Prefetch();
    } else {
      (row.As(kU8) + column_bytes * width_ + line).Prefetch(Pointer::Cache::kL2);
    }
  }
}

}  // namespace upflow::cpu
