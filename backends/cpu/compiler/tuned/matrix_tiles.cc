// The matrix kernel on AMX. A block of 32 rows by one panel is summed in four tile registers, from two of A and two of
// B. The tile unit works beside the vector unit, so each block's epilogue is spread over the next block's sum.

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/dot_products.h"
#include "backends/cpu/compiler/tuned/epilogue_writer.h"
#include "backends/cpu/compiler/tuned/matrix.h"

namespace upflow::cpu {
namespace {

using enum Scalar;
using Arguments = MatrixArguments;

constexpr int kSide = kTileRegisterRows;  // Also the sums in a row of a tile, and the pairs in one of A.
constexpr int kBlock = MatrixTilesCode::kBlock;
constexpr int kRowsAtOnce = 4;

class TileWriter {
 public:
  TileWriter(Builder& b, const MatrixTilesCode& code)
      : b_(b),
        epilogue_(b, offsetof(Arguments, epilogue), code.activation, kBlock / kSide),
        sums_(b.StackArray(kF32, kBlock * kBlock)),
        columns_(b.Argument(offsetof(Arguments, columns))),
        depth_(b.Argument(offsetof(Arguments, depth))) {}

  void Write() {
    const Pointer former_tiles = ConfigureTiles(b_);
    const Value steps = depth_ / kSide;
    const Value rows_per_step = (steps + (kBlock / kRowsAtOnce - 1)) / steps * kRowsAtOnce;
    const Variable row = b_.Declare(b_.begin());
    const Variable column = b_.Declare(0);
    const Variable prefetched = b_.Declare(0);
    // The block whose sums are on the stack.
    const Variable last_row = b_.Declare(0);
    const Variable last_column = b_.Declare(0);
    const Variable last_height = b_.Declare(0);
    b_.While([&] { return (column.Get() < columns_) | (last_height.Get() > 0); },
             [&] {
               const Value height = Select(column.Get() < columns_, Min(b_.end() - row.Get(), kBlock), 0);
               for (int i = 0; i < 4; ++i) TileRegister(b_, i).Zero();
               const Value count = Select(height > 0, steps, 1);
               const Value share = Select(height > 0, rows_per_step, kBlock);
               b_.For(0, count, [&](const Value& step) {
                 b_.If(height > 0, [&] { AddStep(row.Get(), height, column.Get(), step * kSide, prefetched); });
                 Prefetch(row.Get(), column.Get(), step * share, Min((step + 1) * share, height));
                 Finish(last_row.Get(), last_column.Get(), step * share, Min((step + 1) * share, last_height.Get()));
               });
               b_.If(height > 0, [&] { StoreSums(0); });
               b_.If(height > kSide, [&] { StoreSums(1); });
               last_row.Set(row.Get());
               last_column.Set(column.Get());
               last_height.Set(height);
               const Value ends_panel = row.Get() + kBlock >= b_.end();
               row.Set(Select(ends_panel, b_.begin(), row.Get() + kBlock));
               column.Set(Select(ends_panel, column.Get() + kBlock, column.Get()));
               prefetched.Set(Select(ends_panel, 0, prefetched.Get()));
             });
    RestoreTiles(b_, former_tiles);
  }

 private:
  void AddStep(const Value& row, const Value& height, const Value& column, const Value& k, const Variable& prefetched) {
    const Value a_stride = b_.Argument(offsetof(Arguments, a_stride));
    const Value panel_stride = b_.Argument(offsetof(Arguments, panel_stride));
    const Pointer a = b_.PointerArgument(offsetof(Arguments, a), kF32) + row * a_stride + k;
    const Pointer panel = b_.PointerArgument(offsetof(Arguments, b), kF32) + column / kBlock * panel_stride;
    const auto add_half = [&](int half) {
      const TileRegister rows(b_, 4 + half);
      rows.Load(a + a_stride * (half * kSide), a_stride);
      for (int side = 0; side < 2; ++side) {
        const TileRegister weights(b_, 6 + side);
        if (half == 0) weights.Load(panel + k * kBlock + side * kSide, kBlock);
        TileRegister(b_, 2 * half + side).AddProduct(rows, kBF16, weights, kBF16);
      }
    };
    add_half(0);
    b_.If(height > kSide, [&] { add_half(1); });

    constexpr int kLineBytes = 64;
    const Pointer next_panel = Select(column + kBlock < columns_, panel + panel_stride,
                                      b_.PointerArgument(offsetof(Arguments, after_last_panel), kF32));
    const Value end = prefetched.Get() + b_.Argument(offsetof(Arguments, prefetch_step)) * kSide;
    b_.For(prefetched.Get(), end, 4 * kLineBytes, [&](const Value& at) {
      for (int i = 0; i < 4; ++i) (next_panel.As(kU8) + at + i * kLineBytes).Prefetch(Pointer::Cache::kL2);
    });
    prefetched.Set(end);
  }

  void StoreSums(int half) {
    for (int side = 0; side < 2; ++side) {
      TileRegister(b_, 2 * half + side).Store(sums_ + (half * kBlock + side) * kSide, kBlock);
    }
  }

  // Fetches what the epilogue of these rows of a block will touch.
  void Prefetch(const Value& first_row, const Value& column, const Value& begin, const Value& end) {
    b_.For(begin, end, [&](const Value& row) {
      for (int side = 0; side < 2; ++side) epilogue_.Prefetch(epilogue_.From(column), first_row + row, side * kSide);
    });
  }

  // Finishes the rows from `begin` to `end` of the block on the stack.
  void Finish(const Value& first_row, const Value& column, const Value& begin, const Value& end) {
    b_.For(begin, end, kRowsAtOnce, [&](const Value& first) {
      const EpilogueWriter::Columns operands = epilogue_.From(column);
      const Value mask = b_.FirstLanes(columns_ - column, kBlock);
      std::vector<Value> sums;
      std::vector<EpilogueWriter::Columns> places;
      for (int i = 0; i < kRowsAtOnce; ++i) {
        const Value row = Min(first + i, end - 1);
        sums.push_back((sums_ + row * kBlock).Load(kBlock));
        places.push_back(epilogue_.Down(operands, first_row + row));
      }
      epilogue_.StoreTogether(sums, operands.bias.Load(kBlock, mask), places, mask);
    });
  }

  Builder& b_;
  EpilogueWriter epilogue_;
  Pointer sums_;
  Value columns_;
  Value depth_;
};

}  // namespace

void Generate(Builder& b, const MatrixTilesCode& code) { TileWriter(b, code).Write(); }

}  // namespace upflow::cpu
