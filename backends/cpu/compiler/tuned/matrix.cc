#include "backends/cpu/compiler/tuned/matrix.h"

#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/tuned/epilogue_writer.h"

namespace upflow::cpu {
namespace {

using enum Scalar;
using Arguments = MatrixArguments;

constexpr int kLineFloats = 16;

// Sums are kept in registers, by one loop for each height of tile. All heights then share one epilogue, which is a
// loop over a copy of the sums on the stack: that keeps the code small and quick to compile.
class MatrixWriter {
 public:
  MatrixWriter(Builder& b, const MatrixCode& code)
      : b_(b),
        lanes_(b.target().float_lanes()),
        vectors_(code.vectors),
        width_(vectors_ * lanes_),
        tile_rows_(TileRows(b.target(), vectors_)),
        epilogue_(b, offsetof(Arguments, epilogue), code.activation, vectors_),
        sums_(b.StackArray(kF32, tile_rows_ * width_)),
        row_starts_(b.StackArray(kI64, tile_rows_)),
        prefetched_(b.Declare(0)) {}

  void Write() {
    const Value columns = b_.Argument(offsetof(Arguments, columns));
    const Value panel_stride = b_.Argument(offsetof(Arguments, panel_stride));
    b_.For(0, (columns + (width_ - 1)) / width_, [&](const Value& index) {
      const Value columns_left = columns - index * width_;
      panel_ = b_.PointerArgument(offsetof(Arguments, b), kF32) + index * panel_stride;
      next_panel_ = Select(columns_left > width_, panel_ + panel_stride,
                           b_.PointerArgument(offsetof(Arguments, after_last_panel), kF32));
      prefetched_.Set(0);
      const EpilogueWriter::Columns operands = epilogue_.From(index * width_);
      b_.For(b_.begin(), b_.end(), tile_rows_, [&](const Value& row) {
        const Value rows = Min(b_.end() - row, tile_rows_);
        PrepareRows(row, rows, operands);
        SumAnyHeight(rows, tile_rows_);
        Finish(row, rows, columns_left, operands);
      });
    });
  }

 private:
  void PrepareRows(const Value& first, const Value& rows, const EpilogueWriter::Columns& operands) {
    const Pointer table = b_.PointerArgument(offsetof(Arguments, row_offsets), kI64);
    b_.For(0, rows, [&](const Value& i) {
      const Value row = first + i;
      b_.If(
          table.IsNull(), [&] { (row_starts_ + i).Store(row * b_.Argument(offsetof(Arguments, a_stride))); },
          [&] { (row_starts_ + i).Store((table + row).Load()); });
      for (int column = 0; column < width_; column += kLineFloats) epilogue_.Prefetch(operands, row, column);
    });
  }

  void SumAnyHeight(const Value& rows, int tallest) {
    if (tallest == 1) return Sum(1);
    b_.If(rows >= tallest, [&] { Sum(tallest); }, [&] { SumAnyHeight(rows, tallest - 1); });
  }

  void Sum(int rows) {
    std::vector<Pointer> a_rows(rows);
    std::vector<Variable> sums;
    for (int row = 0; row < rows; ++row) {
      a_rows[row] = b_.PointerArgument(offsetof(Arguments, a), kF32) + (row_starts_ + row).Load();
      for (int i = 0; i < vectors_; ++i) sums.push_back(b_.Declare(b_.Constant({kF32, lanes_}, 0)));
    }
    const Value panel_run = b_.Argument(offsetof(Arguments, depth)) * width_;
    b_.For(0, b_.Argument(offsetof(Arguments, taps)), [&](const Value& tap) {
      const Variable a_offset = b_.Declare((b_.PointerArgument(offsetof(Arguments, tap_offsets), kI64) + tap).Load());
      b_.For(tap * panel_run, (tap + 1) * panel_run, width_, [&](const Value& b_offset) {
        AddOuterProduct(a_rows, a_offset.Get(), panel_ + b_offset, sums);
        a_offset.Set(a_offset.Get() + b_.Argument(offsetof(Arguments, a_step)));
        PrefetchNextPanel(rows);
      });
    });
    for (int i = 0; i < rows * vectors_; ++i) (sums_ + i * lanes_).Store(sums[i].Get());
  }

  void AddOuterProduct(std::span<const Pointer> a_rows, const Value& a_offset, const Pointer& b_row,
                       std::span<const Variable> sums) const {
    std::vector<Value> b_vectors(vectors_);
    for (int i = 0; i < vectors_; ++i) b_vectors[i] = (b_row + i * lanes_).Load(lanes_);
    for (size_t row = 0; row < a_rows.size(); ++row) {
      const Value a = Broadcast((a_rows[row] + a_offset).Load(), lanes_);
      for (int i = 0; i < vectors_; ++i) {
        const Variable& sum = sums[row * vectors_ + i];
        sum.Set(MulAdd(a, b_vectors[i], sum.Get()));
      }
    }
  }

  // A short tile may be the only one, and then has the whole of the next panel to fetch. Full tiles share the work.
  void PrefetchNextPanel(int rows) {
    const int floats = rows < tile_rows_ ? width_ : width_ / 2;
    const Pointer ahead = (next_panel_.As(kU8) + prefetched_.Get()).As(kF32);
    for (int i = 0; i < floats; i += kLineFloats) (ahead + i).Prefetch(Pointer::Cache::kL2);
    prefetched_.Set(prefetched_.Get() + b_.Argument(offsetof(Arguments, prefetch_step)));
  }

  void Finish(const Value& first, const Value& rows, const Value& columns, const EpilogueWriter::Columns& operands) {
    const auto store = [&](const Value& row, const Value& column, const Value& bias, const Value& mask) {
      epilogue_.Store((sums_ + row * width_ + column).Load(lanes_), bias, operands, first + row, column, mask);
    };
    const auto whole_panel = [&] {
      std::vector<Value> biases(vectors_);
      for (int i = 0; i < vectors_; ++i) biases[i] = epilogue_.LoadBias(operands, i * lanes_);
      b_.For(0, rows, [&](const Value& row) {
        for (int i = 0; i < vectors_; ++i) store(row, i * lanes_, biases[i], {});
      });
    };
    const auto part_of_panel = [&] {
      b_.For(0, columns, lanes_, [&](const Value& column) {
        const Value mask = b_.FirstLanes(columns - column, lanes_);
        const Value bias = epilogue_.LoadBias(operands, column, mask);
        b_.For(0, rows, [&](const Value& row) { store(row, column, bias, mask); });
      });
    };
    b_.If(columns >= width_, whole_panel, part_of_panel);
  }

  Builder& b_;
  int lanes_;
  int vectors_;
  int width_;
  int tile_rows_;
  EpilogueWriter epilogue_;
  Pointer sums_;
  Pointer row_starts_;
  Variable prefetched_;  // Bytes of the next panel.
  Pointer panel_;
  Pointer next_panel_;
};

}  // namespace

void Generate(Builder& b, const MatrixCode& code) { MatrixWriter(b, code).Write(); }

}  // namespace upflow::cpu
