// What brings activations into the form in which the products read them.

#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/byte_vectors.h"
#include "backends/cpu/compiler/dot_products.h"
#include "backends/cpu/compiler/quantized/byte_kernels.h"

namespace upflow::cpu {
namespace {

using enum Scalar;

Scalar StagedElement(const Target& target, int group) {
  if (group == 2) return kU16;
  return StagesSigned(target, group) ? kI8 : kU8;
}

// For work that may be done twice. Only AVX-512 masks bytes, so elsewhere the last vector overlaps the one before.
void ForBytes(Builder& b, const Value& begin, const Value& end, int lanes,
              const std::function<void(const Value& i, int lanes)>& body) {
  b.If(
      end - begin >= lanes,
      [&] {
        const Value last = end - lanes;
        b.For(begin, last, lanes, [&](const Value& i) { body(i, lanes); });
        body(last, lanes);
      },
      [&] { b.For(begin, end, [&](const Value& i) { body(i, 1); }); });
}

// One lane of each vector in turn.
Value Interleaved(const std::vector<Value>& vectors) {
  const int count = vectors.size();
  const int lanes = vectors[0].lanes();
  const Value all = Concat(vectors);
  std::vector<int> picks(count * lanes);
  for (int i = 0; i < count * lanes; ++i) picks[i] = i % count * lanes + i / count;
  return Shuffle(all, all, picks);
}

// Interleaves one half of each 16 bytes of `a` and `b`, which is what one instruction can do on any target.
Value Unpack(const Value& a, const Value& b, int half) {
  const int block = 16 / SizeOf(a.scalar());
  std::vector<int> picks(a.lanes());
  for (int i = 0; i < a.lanes(); ++i) picks[i] = i % 2 * a.lanes() + i / block * block + (half * block + i % block) / 2;
  return Shuffle(a, b, picks);
}

// Orders the bytes such that two rounds of Unpack() leave them in order.
Value ForUnpacking(const Value& bytes) {
  const Value words = Bitcast(bytes, kU32);
  std::vector<int> picks(words.lanes());
  for (int i = 0; i < words.lanes(); ++i) picks[i] = i % 4 * (words.lanes() / 4) + i / 4;
  return Bitcast(Shuffle(words, words, picks), kU8);
}

// `count` is a multiple of four.
Value SumOfBytes(Builder& b, const Pointer& bytes, const Value& count) {
  const int lanes = b.target().float_lanes();
  const Variable sum = b.Declare(b.Constant({kI32, lanes}, 0));
  b.ForVectors(0, count / 4, lanes, [&](const Value& i, const Value& mask) {
    const Value pairs = MultiplyBytePairs((bytes.As(kI32) + i).Load(lanes, mask), b.Constant({kI8, 4 * lanes}, 1));
    sum.Set(AddPairDots(sum.Get(), pairs, b.Constant({kI16, 2 * lanes}, 1)));
  });
  return ReduceSum(sum.Get());
}

}  // namespace

void Generate(Builder& b, const StageBytesCode& code) {
  using Arguments = StageBytesArguments;
  const Scalar element = StagedElement(b.target(), code.group);
  const Pointer source = b.PointerArgument(offsetof(Arguments, source), kU8);
  const Pointer staged = b.PointerArgument(offsetof(Arguments, staged), element);
  const Value source_stride = b.Argument(offsetof(Arguments, source_stride));
  const Value flip = Cast(b.Argument(offsetof(Arguments, flip), kI32), kU8);
  if (code.planes > 0) {
    return ForBytes(b, b.begin(), b.end(), 16, [&](const Value& pixel, int lanes) {
      std::vector<Value> planes(code.planes);
      for (int i = 0; i < code.planes; ++i) planes[i] = (source + (source_stride * i + pixel)).Load(lanes) ^ flip;
      const Pointer to = staged + pixel * code.planes;
      if (lanes > 1) return to.Store(Cast(Interleaved(planes), element));
      for (int i = 0; i < code.planes; ++i) (to + i).Store(Cast(planes[i], element));
    });
  }
  const int width = b.target().vector_bytes / SizeOf(element);
  const Value length = b.Argument(offsetof(Arguments, length));
  b.For(b.begin(), b.end(), [&](const Value& pixel) {
    const Pointer from = source + pixel * source_stride;
    const Pointer to = staged + pixel * b.Argument(offsetof(Arguments, staged_stride));
    const auto copy = [&](const Value& i, int lanes, const Value& mask) {
      (to + i).Store(Cast((from + i).Load(lanes, mask) ^ flip, element), mask);
    };
    if (b.target().isa == Isa::kAvx512) {
      b.ForVectors(0, length, width, [&](const Value& i, const Value& mask) { copy(i, width, mask); });
    } else {
      ForBytes(b, b.Int(0), length, std::min(width, 16), [&](const Value& i, int lanes) { copy(i, lanes, {}); });
    }
  });
}

void Generate(Builder& b, const RowSumsCode& /*code*/) {
  using Arguments = RowSumsArguments;
  const int lanes = b.target().float_lanes();
  const Value run = b.Argument(offsetof(Arguments, run));
  const Value runs = b.Argument(offsetof(Arguments, a.runs));
  b.For(b.begin(), b.end(), [&](const Value& row) {
    const Pointer window = b.PointerArgument(offsetof(Arguments, a.data), kU8) +
                           (b.PointerArgument(offsetof(Arguments, a.row_offsets), kI64) + row).Load();
    const Variable sum = b.Declare(b.Constant({kI32, lanes}, 0));
    b.For(0, runs, [&](const Value& index) {
      const Pointer first = (window + (b.PointerArgument(offsetof(Arguments, a.run_offsets), kI64) + index).Load())
                                .As(StagedElement(b.target(), GroupSize(b.target())));
      b.ForVectors(0, run, lanes, [&](const Value& i, const Value& mask) {
        const Value terms = Cast((first + i).Load(lanes), kI32);
        sum.Set(sum.Get() + (mask.empty() ? terms : Select(mask, terms, 0)));
      });
    });
    const Value shift = Cast(run * runs, kI32) * b.Argument(offsetof(Arguments, zero_point), kI32);
    (b.PointerArgument(offsetof(Arguments, sums), kI32) + row).Store(ReduceSum(sum.Get()) - shift);
  });
}

void Generate(Builder& b, const WinogradLineCode& /*code*/) {
  using Arguments = WinogradLineArguments;
  const int lanes = FewestWinogradChannels(b.target());
  const Value channels = b.Argument(offsetof(Arguments, channels));
  b.For(b.begin(), b.end(), [&](const Value& window) {
    const Pointer from = b.PointerArgument(offsetof(Arguments, pixels), kI16) + window * kWinogradOutputs * channels;
    const Pointer to = b.PointerArgument(offsetof(Arguments, phases), kI16) + window * kWinogradPhases * channels;
    b.For(0, channels, lanes, [&](const Value& next) {
      const Value first = Min(next, channels - lanes);
      Value d[kWinogradPhases];
      for (int i = 0; i < kWinogradPhases; ++i) d[i] = (from + channels * i + first).Load(lanes);
      const Value even = d[4] - d[2] * 4;
      const Value odd = d[3] - d[1] * 4;
      const Value near_even = d[4] - d[2];
      const Value near_odd = d[3] - d[1];
      const Value phases[] = {
          (d[0] - d[2]) * 4 + near_even, even + odd, even - odd, near_even + near_odd * 2, near_even - near_odd * 2,
          d[5] - d[3] - near_odd * 4};
      for (int i = 0; i < kWinogradPhases; ++i) (to + channels * i + first).Store(phases[i]);
    });
  });
}

void Generate(Builder& b, const NarrowRowsCode& /*code*/) {
  using Arguments = NarrowRowsArguments;
  constexpr int kStep = NarrowRowsCode::kStep;
  const Value length = b.Argument(offsetof(Arguments, narrow.length));
  const Pointer narrow = b.PointerArgument(offsetof(Arguments, narrow.data), kU8);
  const Value run = b.Argument(offsetof(Arguments, a.run_groups)) * 2;
  b.For(b.begin(), b.end(), [&](const Value& row) {
    const Pointer window = b.PointerArgument(offsetof(Arguments, a.data), kU8) +
                           (b.PointerArgument(offsetof(Arguments, a.row_offsets), kI64) + row).Load();
    b.For(0, b.Argument(offsetof(Arguments, a.runs)), [&](const Value& index) {
      const Pointer from =
          (window + (b.PointerArgument(offsetof(Arguments, a.run_offsets), kI64) + index).Load()).As(kU16);
      const Pointer to = narrow + (row * length + index * run);
      b.For(0, run, kStep, [&](const Value& i) { (to + i).Store(Cast((from + i).Load(kStep), kU8)); });
    });
  });

  const Value wide_shift = b.Argument(offsetof(Arguments, narrow.shift), kI32);
  b.For(b.begin(), b.end(), [&](const Value& row) {
    const Value terms = Select(wide_shift == 0, 0, length);
    (b.PointerArgument(offsetof(Arguments, narrow.sums), kI32) + row)
        .Store(SumOfBytes(b, narrow + row * length, terms) - wide_shift * Cast(length, kI32));
  });

  const Value shift = Cast(wide_shift, kU8);
  const Value most = Cast(Select(wide_shift == 0, b.Int(UINT8_MAX), INT8_MAX), kI16);
  const Value second_pair = Select(b.Argument(offsetof(Arguments, narrow.pairs)) == 2, b.Constant({kU64}, -1), 0);
  const auto totals = [&](const Value& bytes) {
    const Value pairs = Bitcast((Bitcast(bytes, kU16) & UINT8_MAX) + (Bitcast(bytes, kU16) >> 8), kI16);
    return pairs + Bitcast(Bitcast(pairs, kU64) >> 32 & second_pair, kI16);
  };
  const Pointer flags = b.PointerArgument(offsetof(Arguments, flags), kU16);
  b.For(0, ((b.end() - b.begin()) * length + (kStep - 1)) / kStep, [&](const Value& step) {
    const Pointer place = narrow + (b.begin() * length + step * kStep);
    const Value bytes = place.Load(kStep);
    place.Store(bytes - shift);
    const Value lesser = Min(bytes, shift);
    (flags + step).Store(MaskBits(Max(totals(bytes - lesser), totals(shift - lesser)) > most));
  });
}

void Generate(Builder& b, const InterleaveLinesCode& code) {
  using Arguments = InterleaveLinesArguments;
  ForBytes(b, b.begin(), b.end(), b.target().vector_bytes, [&](const Value& i, int lanes) {
    std::vector<Value> bytes(4, b.Constant({kU8, lanes}, 0));
    for (int line = 0; line < code.lines; ++line) {
      const Value loaded = (b.PointerArgument(offsetof(Arguments, lines) + line * sizeof(void*), kU8) + i).Load(lanes);
      const Value ordered = lanes > 1 ? ForUnpacking(loaded) : loaded;
      bytes[line * 4 / code.group] = code.flips ? ordered ^ 0x80 : ordered;
    }
    const Pointer groups = b.PointerArgument(offsetof(Arguments, groups), kU8) + i * 4;
    for (int part = 0; part < 4; ++part) {
      const auto pairs = [&](int first) { return Bitcast(Unpack(bytes[first], bytes[first + 1], part / 2), kU16); };
      (groups + part * lanes).Store(lanes > 1 ? Bitcast(Unpack(pairs(0), pairs(2), part % 2), kU8) : bytes[part]);
    }
  });
}

}  // namespace upflow::cpu
