#include "backends/cpu/compiler/tuned/block_bytes.h"

#include <algorithm>
#include <bit>
#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/dot_products.h"
#include "backends/cpu/compiler/tuned/block_reader.h"

namespace upflow::cpu {
namespace {

using enum Scalar;
using Arguments = BlockProductArguments;

// An integer sum that starts from the bits of this float is, as a float, this much more than the sum. That spares a
// conversion. The excess goes exactly when the sum is scaled, since a half scale has only 11 significant bits.
constexpr float kSumOrigin = 0x1.8p23F;
constexpr int kTileRows = 4;
constexpr int kGroupTerms = 4;  // The bytes in a lane.

// What is taken from each weight so that it fits the dot product's bytes.
int WeightOffset(const Target& target, const BlockFormat& format) {
  return format.bits == 8 && target.byte_dot_is_signed() ? 128 : 0;
}

// One run of one panel, in registers.
class WeightRun {
 public:
  WeightRun(Builder& b, const BlockFormat& format, const BlockReader& panel, const Value& run)
      : b_(b),
        format_(format),
        lanes_(b.target().float_lanes()),
        terms_(RunTerms(format)),
        // Two products of whole bytes would overflow MultiplyBytePairs().
        digit_bits_(b.target().has_byte_dot ? format.bits : std::min(format.bits, 4)) {
    const int offset = WeightOffset(b.target(), format);
    for (int row = 0; row < terms_ / format.fields(); ++row) {
      words_.push_back(panel.Words(run * (terms_ / format.fields()) + row));
      if (offset == 0) continue;
      for (Value& words : words_.back()) words = words ^ 0x80808080;
    }
    const Value block = run / (format.block_size() / terms_);
    scales_ = panel.Scales(block);
    if (!format.has_zero_points) return;
    scaled_zero_points_ = panel.NegatedZeroPoints(block);
    for (int i = 0; i < format.vectors; ++i) scaled_zero_points_[i] = (scaled_zero_points_[i] + offset) * scales_[i];
  }

  // Adds the products with some consecutive records to `totals`, which has the vectors of each row in turn.
  void AddProducts(const Pointer& records, std::span<Value> totals) const {
    const int vectors = format_.vectors;
    const auto field = [&](size_t total, int offset, Scalar scalar) {
      return Broadcast((records + (total / vectors * RecordBytes(format_) + offset)).As(scalar).Load(), lanes_);
    };
    std::vector<Value> sums(totals.size());
    for (size_t i = 0; i < sums.size(); ++i) {
      sums[i] = format_.has_zero_points ? b_.Constant({kI32, lanes_}, std::bit_cast<int32_t>(kSumOrigin))
                                        : field(i, terms_ + 4, kI32);
    }
    for (int shift = 0; shift < format_.bits; shift += digit_bits_) {
      std::vector<Value> pairs(sums.size());
      for (int group = 0; group < terms_ / kGroupTerms; ++group) {
        for (size_t i = 0; i < sums.size(); ++i) {
          const Value digits = Digits(group, i % vectors, shift);
          const Value bytes = field(i, group * kGroupTerms, kI32);
          if (b_.target().has_byte_dot) {
            sums[i] = AddByteDots(sums[i], digits, bytes);
          } else {
            pairs[i] = group == 0 ? MultiplyBytePairs(digits, bytes) : pairs[i] + MultiplyBytePairs(digits, bytes);
          }
        }
      }
      for (size_t i = 0; i < sums.size() && !b_.target().has_byte_dot; ++i) {
        sums[i] = AddPairDots(sums[i], pairs[i], b_.Constant(pairs[i].type(), 1 << shift));
      }
    }
    for (size_t i = 0; i < sums.size(); ++i) {
      const Value& scales = scales_[i % vectors];
      Value scaled = MulAdd(Bitcast(sums[i], kF32), scales, scales * -kSumOrigin);
      if (format_.has_zero_points)
        scaled = MulAdd(scaled_zero_points_[i % vectors], field(i, terms_ + 4, kF32), scaled);
      totals[i] = MulAdd(scaled, field(i, terms_, kF32), totals[i]);
    }
  }

 private:
  // A group is the fields at one place in the four bytes of a word. LLVM moves this out of the loop over rows.
  Value Digits(int group, int vector, int shift) const {
    const int groups_in_word = 8 / format_.bits;
    const Value& words = words_[group / groups_in_word][vector];
    return words >> (group % groups_in_word * format_.bits + shift) & ((1U << digit_bits_) - 1) * 0x01010101U;
  }

  Builder& b_;
  BlockFormat format_;
  int lanes_;
  int terms_;
  int digit_bits_;
  std::vector<std::vector<Value>> words_;
  std::vector<Value> scales_;
  std::vector<Value> scaled_zero_points_;
};

class ByteProductWriter {
 public:
  ByteProductWriter(Builder& b, const BlockFormat& format)
      : b_(b),
        format_(format),
        lanes_(b.target().float_lanes()),
        width_(format.vectors * lanes_),
        runs_((b.Argument(offsetof(Arguments, depth)) + (RunTerms(format) - 1)) / RunTerms(format)),
        a_(b.PointerArgument(offsetof(Arguments, a), kU8)) {}

  void SumRow(const BlockReader& panel, const Pointer& sums) const {
    std::vector<Variable> kept;
    kept.reserve(format_.vectors);
    for (int i = 0; i < format_.vectors; ++i) kept.push_back(b_.Declare(b_.Constant({kF32, lanes_}, 0)));
    b_.For(0, runs_, [&](const Value& run) {
      std::vector<Value> totals(kept.size());
      std::ranges::transform(kept, totals.begin(), &Variable::Get);
      WeightRun(b_, format_, panel, run).AddProducts(a_ + run * RecordBytes(format_), totals);
      for (int i = 0; i < format_.vectors; ++i) kept[i].Set(totals[i]);
    });
    for (int i = 0; i < format_.vectors; ++i) (sums + i * lanes_).Store(kept[i].Get());
  }

  void SumRows(const BlockReader& panel, const Pointer& sums) const {
    const Value stride = b_.Argument(offsetof(Arguments, sum_stride));
    const Value rows = b_.end() - b_.begin();
    const Value in_tiles = rows & -kTileRows;
    b_.For(0, rows, [&](const Value& row) { (sums + row * stride).Store(b_.Constant({kF32, width_}, 0)); });
    b_.For(0, runs_, [&](const Value& run) {
      const WeightRun weights(b_, format_, panel, run);
      const Pointer records = a_ + (run * b_.Argument(offsetof(Arguments, rows)) + b_.begin()) * RecordBytes(format_);
      const auto add_tile = [&](const Value& row, int height) {
        std::vector<Pointer> places;
        std::vector<Value> totals;
        for (int i = 0; i < height * format_.vectors; ++i) {
          places.push_back(sums + row * stride + stride * (i / format_.vectors) + i % format_.vectors * lanes_);
          totals.push_back(places.back().Load(lanes_));
        }
        weights.AddProducts(records + row * RecordBytes(format_), totals);
        for (size_t i = 0; i < totals.size(); ++i) places[i].Store(totals[i]);
      };
      b_.For(0, in_tiles, kTileRows, [&](const Value& row) { add_tile(row, kTileRows); });
      b_.For(in_tiles, rows, [&](const Value& row) { add_tile(row, 1); });
    });
  }

 private:
  Builder& b_;
  BlockFormat format_;
  int lanes_;
  int width_;
  Value runs_;
  Pointer a_;
};

// Writes the record of one run. A NaN or an infinity ends up in the scale, and so in every result of the row.
void RoundRun(Builder& b, const BlockFormat& format, const Value& terms, const Pointer& record) {
  constexpr double kLargestByte = 127;
  constexpr double kLeastMagnitude = 0x1p-119;  // Below it, the scale would be subnormal.
  const int count = terms.lanes();
  const Value largest = Bitcast(Reduce(Bitcast(Abs(terms), kI32), Max), kF32);
  const Value is_zero = largest < kLeastMagnitude;
  const Value rounded = Cast(RoundToEven(terms * Select(is_zero, 0, kLargestByte / largest)), kI32);

  const int groups_in_word = 8 / format.bits;
  std::vector<int> order(count);
  for (int i = 0; i < count; ++i) {
    const int in_word = i % format.fields();
    order[i] = i - in_word + in_word % kGroupTerms * groups_in_word + in_word / kGroupTerms;
  }
  const Value bytes = Cast(rounded, kI8);
  record.As(kI8).Store(Shuffle(bytes, bytes, order));
  (record + count).As(kF32).Store(Select(is_zero, 0, largest * (1 / kLargestByte)));
  const Value sum = ReduceSum(rounded);
  const int zero_point = format.default_zero_point() - WeightOffset(b.target(), format);
  (record + (count + 4))
      .As(kI32)
      .Store(format.has_zero_points ? Bitcast(Cast(sum, kF32), kI32)
                                    : std::bit_cast<int32_t>(kSumOrigin) - sum * zero_point);
}

}  // namespace

void Generate(Builder& b, const ByteRoundingCode& code) {
  using Rounding = BlockRoundingArguments;
  const int terms = RunTerms(code.format);
  const Value depth = b.Argument(offsetof(Rounding, depth));
  b.ForVectors(0, depth, terms, [&](const Value& k, const Value& mask) {
    const Value first_record = k / terms * b.Argument(offsetof(Rounding, rows));
    b.For(b.begin(), b.end(), [&](const Value& row) {
      RoundRun(b, code.format, (b.PointerArgument(offsetof(Rounding, a), kF32) + row * depth + k).Load(terms, mask),
               b.PointerArgument(offsetof(Rounding, rounded), kU8) + (first_record + row) * RecordBytes(code.format));
    });
  });
}

void Generate(Builder& b, const ByteProductCode& code) {
  const ByteProductWriter writer(b, code.format);
  const int width = code.format.vectors * b.target().float_lanes();
  b.For(0, b.Argument(offsetof(Arguments, panels)), [&](const Value& index) {
    const BlockReader panel(b, code.format, index);
    const Pointer sums = b.PointerArgument(offsetof(Arguments, sums), kF32) + index * width;
    if (code.is_single_row) return writer.SumRow(panel, sums);
    writer.SumRows(panel, sums);
  });
}

}  // namespace upflow::cpu
