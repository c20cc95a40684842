#include "backends/cpu/compiler/tuned/matrix.h"

#include <bit>
#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/dot_products.h"
#include "backends/cpu/compiler/tuned/epilogue_writer.h"
#include "backends/cpu/compiler/tuned/panel_walk.h"

namespace upflow::cpu {
namespace {

using enum Scalar;
using Arguments = MatrixArguments;

constexpr int kLineBytes = 64;
// Counting and prefetching are a fifth of the instructions of one step along a sum, which shows on a shared core.
constexpr int kUnrolled = 4;
// For a shorter sum, prefetching the result costs more than it saves.
constexpr int kLeastDepthToPrefetch = 64;

void Prefetch(const Pointer& bytes, int count) {
  for (int i = 0; i < count; i += kLineBytes) (bytes + i).Prefetch(Pointer::Cache::kL2);
}

// Adds one column of A times one row of a panel to `sums`, which has the vectors of each row in turn.
void AddOuterProduct(std::span<const Pointer> a_rows, const Value& a_offset, const Pointer& b_row,
                     std::span<const Variable> sums, Terms terms) {
  const int lanes = a_offset.builder().target().float_lanes();
  std::vector<Value> b_vectors(sums.size() / a_rows.size());
  for (size_t i = 0; i < b_vectors.size(); ++i) b_vectors[i] = Cast((b_row + i * lanes).Load(lanes), kF32);
  auto sum = sums.begin();
  for (const Pointer& a_row : a_rows) {
    const Value a = Broadcast((a_row + a_offset).Load(), lanes);
    for (const Value& b : b_vectors) {
      sum->Set(terms == Terms::kPairs ? AddBf16Dots(sum->Get(), b, a) : MulAdd(a, b, sum->Get()));
      ++sum;
    }
  }
}

class MatrixWriter : PanelWalk {
 public:
  MatrixWriter(Builder& b, const MatrixCode& code) : PanelWalk(b, code) {}

  void Write() {
    ForEachTile([&] { return NextHeight(b_.end() - first_row_); },
                [&](const Value& rows) { SumAnyHeight(rows, tile_rows_); });
  }

 private:
  // The rows that are left after the full tiles go in powers of two.
  static int NextShorter(int height) { return std::bit_floor(unsigned(height - 1)); }

  static Value HeightFor(const Value& rows_left, int tallest) {
    return tallest == 1 ? 1 : Select(rows_left >= tallest, tallest, HeightFor(rows_left, NextShorter(tallest)));
  }

  // A tile of one or two rows waits for its own sums, so two halves beat a full tile and such a rest.
  Value NextHeight(const Value& rows_left) const {
    const int half = NextShorter(tile_rows_);
    const Value height = HeightFor(rows_left, tile_rows_);
    return 2 * half > tile_rows_ ? Select(rows_left == 2 * half, half, height) : height;
  }

  std::vector<Pointer> RowsOfA(int rows) {
    const Pointer table = b_.PointerArgument(offsetof(Arguments, row_offsets), kI64);
    std::vector<Variable> starts;
    for (int row = 0; row < rows; ++row) {
      const Value stride = b_.Argument(offsetof(Arguments, a_stride));
      starts.push_back(b_.Declare(row == 0 ? first_row_ * stride : starts.back().Get() + stride));
    }
    b_.If(~table.IsNull(), [&] {
      for (int row = 0; row < rows; ++row) starts[row].Set((table + first_row_ + row).Load());
    });
    std::vector<Pointer> pointers(rows);
    for (int row = 0; row < rows; ++row) {
      pointers[row] = b_.PointerArgument(offsetof(Arguments, a), kF32) + starts[row].Get();
    }
    return pointers;
  }

  void SumAnyHeight(const Value& rows, int tallest) {
    if (tallest == 1) return Sum(1);
    b_.If(rows >= tallest, [&] { Sum(tallest); }, [&] { SumAnyHeight(rows, NextShorter(tallest)); });
  }

  void Sum(int rows) {
    const std::vector<Pointer> a_rows = RowsOfA(rows);
    std::vector<Variable> sums;
    sums.reserve(rows * vectors_);
    for (int i = 0; i < rows * vectors_; ++i) sums.push_back(b_.Declare(b_.Constant({kF32, lanes_}, 0)));
    const Value depth = b_.Argument(offsetof(Arguments, depth));
    const Value prefetch_until = Select(depth >= kLeastDepthToPrefetch, tile_rows_ * kUnrolled * width_, 0);
    const Variable b_offset = b_.Declare(0);
    b_.For(0, b_.Argument(offsetof(Arguments, taps)), [&](const Value& tap) {
      const Variable a_offset = b_.Declare((b_.PointerArgument(offsetof(Arguments, tap_offsets), kI64) + tap).Load());
      AddInRuns(sums, depth,
                [&](const Value& terms) { AddTerms(a_rows, a_offset, b_offset, terms, prefetch_until, sums); });
    });
    Finish(rows, sums);
  }

  // Moves both offsets past the terms.
  void AddTerms(std::span<const Pointer> a_rows, const Variable& a_offset, const Variable& b_offset, const Value& count,
                const Value& prefetch_until, std::span<const Variable> sums) {
    const int rows = a_rows.size();
    const Value a_step = b_.Argument(offsetof(Arguments, a_step));
    const Value end = b_offset.Get() + count * width_;
    if (rows == tile_rows_) {
      const Value unrolled_end = b_offset.Get() + Select(a_step == code_.a_step, count & -kUnrolled, 0) * width_;
      b_.For(b_offset.Get(), unrolled_end, kUnrolled * width_, [&](const Value& offset) {
        b_.If(offset < prefetch_until, [&] { PrefetchResult(offset); });
        for (int k = 0; k < kUnrolled; ++k)
          AddOuterProduct(a_rows, a_offset.Get() + k * code_.a_step, panel_ + offset + k * width_, sums, code_.terms);
        a_offset.Set(a_offset.Get() + kUnrolled * code_.a_step);
        PrefetchWeights(rows, kUnrolled);
      });
      b_offset.Set(unrolled_end);
    }
    b_.For(b_offset.Get(), end, width_, [&](const Value& offset) {
      AddOuterProduct(a_rows, a_offset.Get(), panel_ + offset, sums, code_.terms);
      a_offset.Set(a_offset.Get() + a_step);
      PrefetchWeights(rows, 1);
    });
    b_offset.Set(end);
  }

  // The lines that the epilogue will touch are fetched a row at a time, with sums in between: all at once, they would
  // fill the core's queue of misses and stall it.
  void PrefetchResult(const Value& b_offset) const {
    PrefetchResultRow(first_row_ + Cast(Cast(b_offset, kU64) / (kUnrolled * width_), kI64));
  }

  // A short tile may be the only one, and then has the whole of the next panel to fetch. Full tiles share the work.
  // Only attention has A transposed, and its B is cached already.
  void PrefetchWeights(int rows, int steps) const {
    if (code_.a_step == 1)
      PrefetchNextPanel((rows < tile_rows_ ? width_ : width_ / 2) * SizeOf(code_.b) * steps, steps);
  }
};

}  // namespace

void Generate(Builder& b, const MatrixCode& code) {
  code.terms == Terms::kBalanced ? WriteBalancedProduct(b, code) : MatrixWriter(b, code).Write();
}

Pointer StartOfRow(Builder& b, const Value& row) {
  const Pointer table = b.PointerArgument(offsetof(Arguments, row_offsets), kI64);
  const Variable start = b.Declare(row * b.Argument(offsetof(Arguments, a_stride)));
  b.If(~table.IsNull(), [&] { start.Set((table + row).Load()); });
  return b.PointerArgument(offsetof(Arguments, a), kF32) + start.Get();
}

void Generate(Builder& b, const RoundRowsCode& /*code*/) {
  const int lanes = b.target().float_lanes();
  const Value depth = b.Argument(offsetof(Arguments, depth));
  const Value taps = b.Argument(offsetof(Arguments, taps));
  b.For(b.begin(), b.end(), [&](const Value& row) {
    const Pointer start = StartOfRow(b, row);
    const Pointer pairs = b.PointerArgument(offsetof(CopyRowsArguments, copy), kF32) +
                          (row - b.begin()) * b.Argument(offsetof(CopyRowsArguments, stride));
    (pairs + (taps * depth - 1) / (2 * lanes) * lanes).Store(b.Constant({kF32, lanes}, 0));
    b.For(0, taps, [&](const Value& tap) {
      const Pointer from = start + (b.PointerArgument(offsetof(Arguments, tap_offsets), kI64) + tap).Load();
      b.ForVectors(0, depth, 2 * lanes, [&](const Value& k, const Value& mask) {
        const Value terms = (from + k).Load(2 * lanes, mask);
        (pairs.As(kBF16) + tap * depth + k).Store(RoundToBf16(Slice(terms, 0, lanes), Slice(terms, lanes, lanes)));
      });
    });
  });
}

void Generate(Builder& b, const MatrixRowCode& code) {
  constexpr int kBytesAhead = 2048;
  const int lanes = b.target().float_lanes();
  const int width = code.vectors * lanes;
  const bool is_balanced = code.terms == Terms::kBalanced;
  const int row_bytes = width * SizeOf(code.b);
  const EpilogueWriter epilogue(b, offsetof(Arguments, epilogue), code.activation);
  const Pointer a = b.PointerArgument(offsetof(Arguments, a), kF32);
  const Value columns = b.Argument(offsetof(Arguments, columns));
  const Value last_panel = (columns - 1) / width;
  const Pointer stored = b.StackArray(kF32, kRowStreams * width);
  b.For(0, last_panel + 1, kRowStreams, [&](const Value& first_panel) {
    std::vector<Pointer> panels;
    std::vector<Variable> sums;
    for (int i = 0; i < kRowStreams; ++i) {
      panels.push_back(b.PointerArgument(offsetof(Arguments, b), code.b) +
                       Min(first_panel + i, last_panel) * b.Argument(offsetof(Arguments, panel_stride)));
      for (int j = 0; j < code.vectors; ++j) sums.push_back(b.Declare(b.Constant({kF32, lanes}, 0)));
    }
    const auto sums_of = [&](int stream) { return std::span(sums).subspan(stream * code.vectors, code.vectors); };
    b.For(0, b.Argument(offsetof(Arguments, depth)), [&](const Value& k) {
      const Value a_offset = is_balanced ? k + (k & -kBalancedTerms) * (kBalancedRows - 1) : k;
      for (int i = 0; i < kRowStreams; ++i) {
        const Pointer b_row = panels[i] + k * width;
        AddOuterProduct({&a, 1}, a_offset, b_row, sums_of(i), code.terms);
        // Streams that take a line at a time go faster when left to the hardware's prefetcher.
        if (row_bytes > kLineBytes) Prefetch(b_row.As(kU8) + kBytesAhead, row_bytes);
      }
    });
    for (int i = 0; is_balanced && i < kRowStreams; ++i) {
      Unbalance(b, b.PointerArgument(offsetof(Arguments, group_balances), kF32), 0, Min(first_panel + i, last_panel),
                sums_of(i));
    }
    for (size_t i = 0; i < sums.size(); ++i) (stored + i * lanes).Store(sums[i].Get());

    const Value first_column = first_panel * width;
    epilogue.StoreRow(stored, first_column, Min(first_column + kRowStreams * width, columns));
  });
}

}  // namespace upflow::cpu
