#include "backends/cpu/compiler/tuned/matrix.h"

#include <bit>
#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/dot_products.h"
#include "backends/cpu/compiler/tuned/epilogue_writer.h"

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
                     std::span<const Variable> sums, bool pairs) {
  const int lanes = a_offset.builder().target().float_lanes();
  std::vector<Value> b_vectors(sums.size() / a_rows.size());
  for (size_t i = 0; i < b_vectors.size(); ++i) b_vectors[i] = Cast((b_row + i * lanes).Load(lanes), kF32);
  auto sum = sums.begin();
  for (const Pointer& a_row : a_rows) {
    const Value a = Broadcast((a_row + a_offset).Load(), lanes);
    for (const Value& b : b_vectors) {
      sum->Set(pairs ? AddBf16Dots(sum->Get(), b, a) : MulAdd(a, b, sum->Get()));
      ++sum;
    }
  }
}

// Sums are kept in registers, by one loop for each height of tile. To keep the code small and quick to compile, tiles
// share one epilogue, a loop over a copy of the sums on the stack. Only where that copy would be a large part of the
// work, for a whole tile that is merely clamped, does the epilogue start from the registers.
class MatrixWriter {
 public:
  MatrixWriter(Builder& b, const MatrixCode& code)
      : b_(b),
        lanes_(b.target().float_lanes()),
        code_(code),
        vectors_(code.vectors),
        width_(vectors_ * lanes_),
        tile_rows_(TileRows(b.target(), vectors_)),
        epilogue_(b, offsetof(Arguments, epilogue), code.activation, vectors_),
        sums_(b.StackArray(kF32, tile_rows_ * width_)),
        prefetched_(b.Declare(0)),
        rows_on_stack_(b.Declare(0)) {}

  void Write() {
    const Value columns = b_.Argument(offsetof(Arguments, columns));
    const Value panel_stride = b_.Argument(offsetof(Arguments, panel_stride));
    b_.For(0, (columns + (width_ - 1)) / width_, [&](const Value& index) {
      columns_left_ = columns - index * width_;
      panel_ = b_.PointerArgument(offsetof(Arguments, b), code_.b) + index * panel_stride;
      next_panel_ = Select(columns_left_ > width_, panel_ + panel_stride,
                           b_.PointerArgument(offsetof(Arguments, after_last_panel), code_.b));
      prefetched_.Set(0);
      operands_ = epilogue_.From(index * width_);
      const Variable next_row = b_.Declare(b_.begin());
      b_.While([&] { return next_row.Get() < b_.end(); },
               [&] {
                 first_row_ = next_row.Get();
                 const Value rows = NextHeight(b_.end() - first_row_);
                 rows_on_stack_.Set(rows);
                 SumAnyHeight(rows, tile_rows_);
                 FinishFromStack(rows_on_stack_.Get());
                 next_row.Set(first_row_ + rows);
               });
    });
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
    const Value zero = b_.Constant({kF32, lanes_}, 0);
    for (int i = 0; code_.has_runs && i < rows * vectors_; ++i) (sums_ + i * lanes_).Store(zero);
    b_.For(0, b_.Argument(offsetof(Arguments, taps)), [&](const Value& tap) {
      const Variable a_offset = b_.Declare((b_.PointerArgument(offsetof(Arguments, tap_offsets), kI64) + tap).Load());
      if (!code_.has_runs) return AddTerms(a_rows, a_offset, b_offset, depth, prefetch_until, sums);
      const Value run = b_.Argument(offsetof(Arguments, run));
      b_.For(0, depth, run, [&](const Value& done) {
        AddTerms(a_rows, a_offset, b_offset, Min(depth - done, run), prefetch_until, sums);
        for (int i = 0; i < rows * vectors_; ++i) {
          (sums_ + i * lanes_).Store((sums_ + i * lanes_).Load(lanes_) + sums[i].Get());
          sums[i].Set(zero);
        }
      });
    });
    if (!code_.has_runs) Finish(rows, sums);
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
        b_.If(offset < prefetch_until, [&] { PrefetchResultRow(offset); });
        for (int k = 0; k < kUnrolled; ++k)
          AddOuterProduct(a_rows, a_offset.Get() + k * code_.a_step, panel_ + offset + k * width_, sums, code_.pairs);
        a_offset.Set(a_offset.Get() + kUnrolled * code_.a_step);
        PrefetchNextPanel(rows, kUnrolled);
      });
      b_offset.Set(unrolled_end);
    }
    b_.For(b_offset.Get(), end, width_, [&](const Value& offset) {
      AddOuterProduct(a_rows, a_offset.Get(), panel_ + offset, sums, code_.pairs);
      a_offset.Set(a_offset.Get() + a_step);
      PrefetchNextPanel(rows, 1);
    });
    b_offset.Set(end);
  }

  // The lines that the epilogue will touch are fetched a row at a time, with sums in between: all at once, they would
  // fill the core's queue of misses and stall it.
  void PrefetchResultRow(const Value& b_offset) {
    const Value row = first_row_ + Cast(Cast(b_offset, kU64) / (kUnrolled * width_), kI64);
    for (int column = 0; column < width_; column += kLineBytes / 4) epilogue_.Prefetch(operands_, row, column);
  }

  // A short tile may be the only one, and then has the whole of the next panel to fetch. Full tiles share the work.
  // Only attention has A transposed, and its B is cached already.
  void PrefetchNextPanel(int rows, int steps) {
    if (code_.a_step != 1) return;
    const int bytes = (rows < tile_rows_ ? width_ : width_ / 2) * SizeOf(code_.b) * steps;
    Prefetch(next_panel_.As(kU8) + prefetched_.Get(), bytes);
    prefetched_.Set(prefetched_.Get() + b_.Argument(offsetof(Arguments, prefetch_step)) * steps);
  }

  std::vector<Value> LoadBiases() const {
    std::vector<Value> biases(vectors_);
    for (int i = 0; i < vectors_; ++i) biases[i] = epilogue_.LoadBias(operands_, i * lanes_);
    return biases;
  }

  void Finish(int rows, std::span<const Variable> sums) {
    const auto to_stack = [&] {
      for (int i = 0; i < rows * vectors_; ++i) (sums_ + i * lanes_).Store(sums[i].Get());
    };
    if (rows < tile_rows_ || code_.activation != Activation::kClamp) return to_stack();
    // After a short sum, each instruction that the epilogue can do without counts.
    const auto store = [&](EpilogueWriter::Steps steps) {
      const std::vector<Value> biases = LoadBiases();
      EpilogueWriter::Columns row = epilogue_.Down(operands_, first_row_);
      for (auto sum = sums.begin(); sum != sums.end(); row = epilogue_.Down(row, 1)) {
        for (int i = 0; i < vectors_; ++i, ++sum) epilogue_.StoreAfter(steps, sum->Get(), biases[i], row, i * lanes_);
      }
    };
    const auto from_registers = [&] {
      epilogue_.WithNeededSteps(store);
      rows_on_stack_.Set(0);
    };
    b_.If(columns_left_ >= width_, from_registers, to_stack);
  }

  void FinishFromStack(const Value& rows) {
    // An activation is a long chain of instructions, so several vectors go through it side by side.
    const auto whole_panel = [&] {
      const int rows_at_once = code_.activation == Activation::kClamp ? 1 : SideBySide(b_.target()) / vectors_;
      b_.For(0, rows, rows_at_once, [&](const Value& first) {
        std::vector<Value> results;
        std::vector<EpilogueWriter::Columns> places;
        for (int i = 0; i < rows_at_once; ++i) {
          const Value row = i == 0 ? first : Min(first + i, rows - 1);
          results.push_back((sums_ + row * width_).Load(width_));
          places.push_back(epilogue_.Down(operands_, first_row_ + row));
        }
        // LLVM would take three vectors that were loaded before the loop apart lane by lane.
        epilogue_.StoreTogether(results, operands_.bias.Load(width_), places);
      });
    };
    const auto part_of_panel = [&] {
      b_.For(0, columns_left_, lanes_, [&](const Value& column) {
        const Value mask = b_.FirstLanes(columns_left_ - column, lanes_);
        const Value bias = epilogue_.LoadBias(operands_, column, mask);
        b_.For(0, rows, [&](const Value& row) {
          epilogue_.Store((sums_ + row * width_ + column).Load(lanes_), bias, operands_, first_row_ + row, column,
                          mask);
        });
      });
    };
    b_.If(columns_left_ >= width_, whole_panel, part_of_panel);
  }

  Builder& b_;
  int lanes_;
  MatrixCode code_;
  int vectors_;
  int width_;
  int tile_rows_;
  EpilogueWriter epilogue_;
  Pointer sums_;
  Variable prefetched_;  // Bytes of the next panel.
  Variable rows_on_stack_;
  // Where the loops stand.
  Pointer panel_;
  Pointer next_panel_;
  Value columns_left_;
  EpilogueWriter::Columns operands_;
  Value first_row_;
};

}  // namespace

void Generate(Builder& b, const MatrixCode& code) { MatrixWriter(b, code).Write(); }

void Generate(Builder& b, const RoundRowsCode& /*code*/) {
  const int lanes = b.target().float_lanes();
  const Value depth = b.Argument(offsetof(Arguments, depth));
  const Value taps = b.Argument(offsetof(Arguments, taps));
  const Value a_stride = b.Argument(offsetof(Arguments, a_stride));
  const Pointer table = b.PointerArgument(offsetof(Arguments, row_offsets), kI64);
  b.For(b.begin(), b.end(), [&](const Value& row) {
    const Variable start = b.Declare(row * a_stride);
    b.If(~table.IsNull(), [&] { start.Set((table + row).Load()); });
    const Pointer pairs = b.PointerArgument(offsetof(RoundRowsArguments, pairs), kF32) +
                          (row - b.begin()) * b.Argument(offsetof(RoundRowsArguments, stride));
    (pairs + (taps * depth - 1) / (2 * lanes) * lanes).Store(b.Constant({kF32, lanes}, 0));
    b.For(0, taps, [&](const Value& tap) {
      const Pointer from = b.PointerArgument(offsetof(Arguments, a), kF32) + start.Get() +
                           (b.PointerArgument(offsetof(Arguments, tap_offsets), kI64) + tap).Load();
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
    b.For(0, b.Argument(offsetof(Arguments, depth)), [&](const Value& k) {
      for (int i = 0; i < kRowStreams; ++i) {
        const Pointer b_row = panels[i] + k * width;
        AddOuterProduct({&a, 1}, k, b_row, std::span(sums).subspan(i * code.vectors, code.vectors), code.pairs);
        // Streams that take a line at a time go faster when left to the hardware's prefetcher.
        if (row_bytes > kLineBytes) Prefetch(b_row.As(kU8) + kBytesAhead, row_bytes);
      }
    });
    for (size_t i = 0; i < sums.size(); ++i) (stored + i * lanes).Store(sums[i].Get());

    const Value first_column = first_panel * width;
    epilogue.StoreRow(stored, first_column, Min(first_column + kRowStreams * width, columns));
  });
}

}  // namespace upflow::cpu
