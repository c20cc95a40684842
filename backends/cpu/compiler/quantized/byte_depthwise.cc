#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/dot_products.h"
#include "backends/cpu/compiler/quantized/byte_kernels.h"
#include "backends/cpu/compiler/quantized/program_writer.h"

namespace upflow::cpu {
namespace {

using enum Scalar;
using Arguments = ByteDepthwiseArguments;

class ByteDepthwiseWriter {
 public:
  ByteDepthwiseWriter(Builder& b, const ByteDepthwiseCode& code)
      : b_(b),
        code_(code),
        lanes_(b.target().float_lanes()),
        vectors_(code.panel.vectors),
        taps_(code.unrolled_taps > 0 ? b.Int(code.unrolled_taps) : b.Argument(offsetof(Arguments, taps))),
        program_(b, code.program, code.panel, offsetof(Arguments, program)) {}

  void Write() {
    program_.ForPanels([&](const Value& column) {
      channel_ = b_.Argument(offsetof(Arguments, program.first_column)) + column;
      starts_ = program_.PrepareScaling(RowOfWeights(0, 0, vectors_));
      if (WeightsStay(vectors_) || !WeightsStay(1)) {
        return ForPixels(b_.begin(), b_.end(), 0, vectors_,
                         [&](const Value& pixel, const Vectors& sums) { program_.WriteRow(pixel, sums); });
      }
      SumEachVectorApart();
    });
  }

 private:
  using Vectors = std::vector<Value>;

  bool WeightsStay(int vectors) const { return 2 * code_.unrolled_taps * vectors <= b_.target().vector_registers; }

  Vectors RowOfWeights(const Value& row, int first_vector, int vectors) const {
    const Pointer weights = b_.PointerArgument(offsetof(Arguments, weights), kI32) + channel_ * (taps_ + 1);
    Vectors loaded(vectors);
    for (int i = 0; i < vectors; ++i)
      loaded[i] = (weights + ((taps_ + 1) * (first_vector + i) + row) * lanes_).Load(lanes_);
    return loaded;
  }

  // Where the registers hold the weights of one vector but not those of a panel.
  void SumEachVectorApart() {
    constexpr int kBufferedPixels = 28;
    const Pointer buffer = b_.StackArray(kI32, kBufferedPixels * vectors_ * lanes_);
    b_.For(b_.begin(), b_.end(), kBufferedPixels, [&](const Value& first) {
      const Value end = Min(first + kBufferedPixels, b_.end());
      const auto place = [&](const Value& pixel, int i) {
        return buffer + (pixel - first) * (vectors_ * lanes_) + i * lanes_;
      };
      for (int i = 0; i < vectors_; ++i)
        ForPixels(first, end, i, 1, [&](const Value& pixel, const Vectors& sums) { place(pixel, i).Store(sums[0]); });
      b_.For(first, end, [&](const Value& pixel) {
        Vectors sums(vectors_);
        for (int i = 0; i < vectors_; ++i) sums[i] = place(pixel, i).Load(lanes_);
        program_.WriteRow(pixel, sums);
      });
    });
  }

  void ForPixels(const Value& begin, const Value& end, int first_vector, int vectors,
                 const std::function<void(const Value& pixel, const Vectors& sums)>& finish) {
    const Pointer tap_offsets = b_.PointerArgument(offsetof(Arguments, tap_offsets), kI64);
    const Value pixel_stride = b_.Argument(offsetof(Arguments, pixel_stride));
    const auto weights_of = [&](const Value& tap) { return RowOfWeights(tap + b_.Int(1), first_vector, vectors); };
    Vectors offsets;
    std::vector<Vectors> kept;
    for (int tap = 0; tap < code_.unrolled_taps; ++tap) {
      offsets.push_back((tap_offsets + tap).Load());
      if (WeightsStay(vectors)) kept.push_back(weights_of(tap));
    }
    const Cursor window = b_.Declare(b_.PointerArgument(offsetof(Arguments, groups), kI32) +
                                     (begin * pixel_stride + channel_ + first_vector * lanes_));
    b_.For(begin, end, [&](const Value& pixel) {
      std::vector<Variable> sums;
      sums.reserve(vectors);
      for (int i = 0; i < vectors; ++i) sums.push_back(b_.Declare(starts_[first_vector + i]));
      const auto add_tap = [&](const Value& offset, const Vectors& factors) {
        for (int i = 0; i < vectors; ++i) {
          const Value groups = (window.Get() + offset + i * lanes_).Load(lanes_);
          sums[i].Set((code_.group == 4 ? AddByteDots : AddPairDots)(sums[i].Get(), groups, factors[i]));
        }
      };
      for (int tap = 0; tap < code_.unrolled_taps; ++tap)
        add_tap(offsets[tap], kept.empty() ? weights_of(tap) : kept[tap]);
      if (code_.unrolled_taps == 0)
        b_.For(0, taps_, [&](const Value& tap) { add_tap((tap_offsets + tap).Load(), weights_of(tap)); });
      window.Advance(pixel_stride);
      Vectors totals(vectors);
      for (int i = 0; i < vectors; ++i) totals[i] = sums[i].Get();
      finish(pixel, totals);
    });
  }

  Builder& b_;
  const ByteDepthwiseCode& code_;
  int lanes_;
  int vectors_;
  Value taps_;
  ProgramWriter program_;
  // Of the panel at hand.
  Value channel_;
  Vectors starts_;
};

}  // namespace

void Generate(Builder& b, const ByteDepthwiseCode& code) { ByteDepthwiseWriter(b, code).Write(); }

}  // namespace upflow::cpu
