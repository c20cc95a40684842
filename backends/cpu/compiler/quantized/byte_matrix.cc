#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/dot_products.h"
#include "backends/cpu/compiler/quantized/byte_kernels.h"
#include "backends/cpu/compiler/quantized/program_writer.h"

namespace upflow::cpu {
namespace {

using enum Scalar;
using Arguments = ByteMatrixArguments;

constexpr int kLineBytes = 64;

// For each panel of B, sums a tile of rows at a time into a buffer on the stack, and runs the program over that.
class ByteMatrixWriter {
 public:
  ByteMatrixWriter(Builder& b, const ByteMatrixCode& code)
      : b_(b),
        lanes_(b.target().float_lanes()),
        vectors_(code.panel.vectors),
        width_(vectors_ * lanes_),
        group_(GroupSize(b.target())),
        run_groups_(b.Argument(offsetof(Arguments, a.run_groups))),
        strip_bytes_(b.Argument(offsetof(Arguments, strip_bytes))),
        program_(b, code.program, code.panel, offsetof(Arguments, program)),
        tile_(b.StackArray(kI32, MatrixTileRows(b.target()) * width_)),
        prefetched_(b.Declare(b.Int(0))) {}

  void Write() {
    if (b_.target().has_tiles) Configure();
    program_.ForPanels([&](const Value& column) {
      const Pointer panel = b_.PointerArgument(offsetof(Arguments, b), kI8) + column / lanes_ * strip_bytes_;
      std::vector<Value> column_sums;
      for (int i = 0; i < vectors_; ++i) {
        column_sums.push_back((panel + strip_bytes_ * i).As(kI32).Load(lanes_));
        strips_.push_back(panel + (strip_bytes_ * i + lanes_ * sizeof(int32_t)));
      }
      starts_ = program_.PrepareScaling(column_sums);
      prefetched_.Set(strip_bytes_ * vectors_);
      b_.target().has_tiles ? MultiplyInTiles() : MultiplyInVectors();
    });
    if (b_.target().has_tiles) ReleaseTiles(b_);
  }

 private:
  Pointer Row(const Value& row) const {
    return b_.PointerArgument(offsetof(Arguments, a.data), kU8) +
           (b_.PointerArgument(offsetof(Arguments, a.row_offsets), kI64) + row).Load();
  }

  // The body gets the offsets of `step` groups in a row of A and in a strip of B.
  void ForGroups(const Value& step, const std::function<void(const Value& in_a, const Value& in_b)>& body) {
    const Variable in_b = b_.Declare(b_.Int(0));
    b_.For(0, b_.Argument(offsetof(Arguments, a.runs)), [&](const Value& run) {
      const Value first = (b_.PointerArgument(offsetof(Arguments, a.run_offsets), kI64) + run).Load();
      b_.For(first, first + run_groups_ * 4, step * 4, [&](const Value& in_a) {
        body(in_a, in_b.Get());
        in_b.Set(in_b.Get() + step * (lanes_ * group_));
      });
    });
  }

  std::vector<Value> Buffered(const Value& slot) const {
    std::vector<Value> sums(vectors_);
    for (int i = 0; i < vectors_; ++i) sums[i] = (tile_ + Cast(slot, kI64) * width_ + i * lanes_).Load(lanes_);
    return sums;
  }

  void MultiplyInVectors() {
    constexpr int kFewRows = 2;
    const int height = MatrixTileRows(b_.target());
    b_.For(b_.begin(), b_.end(), height, [&](const Value& row) {
      const Value rows = Min(b_.end() - row, height);
      b_.If(
          rows > height - kFewRows, [&] { SumInVectors(row, b_.Int(0), height); },
          [&] { b_.For(0, rows, kFewRows, [&](const Value& first) { SumInVectors(row, first, kFewRows); }); });
      b_.For(0, rows, [&](const Value& slot) { program_.WriteRow(row + slot, Buffered(slot)); });
    });
  }

  // Fills `height` rows of the buffer, from `first` on.
  void SumInVectors(const Value& tile_row, const Value& first, int height) {
    std::vector<Pointer> rows(height);
    std::vector<Variable> sums;
    for (int row = 0; row < height; ++row) {
      rows[row] = Row(tile_row + first + row);
      for (int i = 0; i < vectors_; ++i) sums.push_back(b_.Declare(starts_[i]));
    }
    const int unrolled = 4 / group_;
    const Value prefetch_step = b_.Argument(offsetof(Arguments, prefetch_bytes)) * unrolled;
    ForGroups(b_.Int(unrolled), [&](const Value& in_a, const Value& in_b) {
      for (int group = 0; group < unrolled; ++group) {
        std::vector<Value> columns(vectors_);
        for (int i = 0; i < vectors_; ++i) {
          const Value bytes = (strips_[i] + in_b + group * lanes_ * group_).Load(lanes_ * group_);
          columns[i] = group_ == 4 ? bytes : Cast(bytes, kI16);
        }
        auto sum = sums.begin();
        for (const Pointer& row : rows) {
          const Value a = Broadcast(((row + in_a).As(kI32) + group).Load(), lanes_);
          for (const Value& column : columns) {
            sum->Set((group_ == 4 ? AddByteDots : AddPairDots)(sum->Get(), a, column));
            ++sum;
          }
        }
      }
      Prefetch(prefetch_step);
    });
    for (size_t i = 0; i < sums.size(); ++i) (tile_ + first * width_ + i * lanes_).Store(sums[i].Get());
  }

  void Prefetch(const Value& advance) {
    (strips_[0] + prefetched_.Get()).Prefetch(Pointer::Cache::kL2);
    prefetched_.Set(prefetched_.Get() + advance);
  }

  // Registers 0 to 3 hold sums, 4 and 5 rows of A, and 6 and 7 strips of B.
  void Configure() {
    const Value tile_rows = b_.Argument(offsetof(Arguments, tiles.rows));
    tile_groups_ = Max(Min(run_groups_, kTileRegisterRows), 1);
    const TileShape sums{.rows = tile_rows};
    const TileShape rows{.rows = tile_rows, .row_bytes = tile_groups_ * 4};
    const TileShape strip{.rows = tile_groups_};
    const TileShape shapes[] = {sums, sums, sums, sums, rows, rows, strip, strip};
    ConfigureTiles(b_, shapes);
  }

  void MultiplyInTiles() {
    const Variable tile = b_.Declare(b_.Int(0));
    const auto first_row = [&](int ahead) {
      return (b_.PointerArgument(offsetof(Arguments, tiles.first_rows), kI64) + tile.Get() + ahead).Load();
    };
    const auto sum = [&](const std::vector<Value>& first_rows) {
      for (int i = 0; i < vectors_; i += 2) SumInTiles(first_rows, i, std::min(2, vectors_ - i));
    };
    const auto finish = [&](const Value& row) {
      std::vector<Value> sums = Buffered((b_.PointerArgument(offsetof(Arguments, tiles.slots), kU8) + row).Load());
      for (int i = 0; i < vectors_; ++i) sums[i] = sums[i] + starts_[i];
      program_.WriteRow(row, sums);
    };
    b_.While([&] { return first_row(0) < b_.end(); },
             [&] {
               b_.If(first_row(1) < b_.end(), [&] { sum({first_row(0), first_row(1)}); }, [&] { sum({first_row(0)}); });
               b_.For(first_row(0), Min(first_row(2), b_.end()), finish);
               tile.Set(tile.Get() + 2);
             });
  }

  void SumInTiles(const std::vector<Value>& first_rows, int first_strip, int strips) {
    const int tiles = first_rows.size();
    const auto sums = [&](int tile, int strip) { return TileRegister(b_, 2 * tile + strip); };
    std::vector<Pointer> rows;
    for (int tile = 0; tile < tiles; ++tile) {
      rows.push_back(Row(first_rows[tile]));
      for (int strip = 0; strip < strips; ++strip) sums(tile, strip).Zero();
    }
    const Value prefetch_bytes = b_.Argument(offsetof(Arguments, prefetch_bytes)) * tile_groups_ * strips / vectors_;
    ForGroups(tile_groups_, [&](const Value& in_a, const Value& in_b) {
      for (int tile = 0; tile < tiles; ++tile) {
        const TileRegister a(b_, 4 + tile);
        a.Load(rows[tile] + in_a, b_.Argument(offsetof(Arguments, tiles.row_stride)));
        for (int strip = 0; strip < strips; ++strip) {
          const TileRegister columns(b_, 6 + strip);
          if (tile == 0) columns.Load(strips_[first_strip + strip] + in_b, kTileRegisterRowBytes);
          sums(tile, strip).AddProduct(a, kU8, columns, kI8);
        }
      }
      b_.For(0, prefetch_bytes, kLineBytes, [&](const Value&) { Prefetch(kLineBytes); });
    });
    for (int tile = 0; tile < tiles; ++tile) {
      const Pointer to = tile_ + tile * kTileRegisterRows * width_;
      for (int strip = 0; strip < strips; ++strip) sums(tile, strip).Store(to + (first_strip + strip) * lanes_, width_);
    }
  }

  Builder& b_;
  int lanes_;
  int vectors_;
  int width_;
  int group_;
  Value run_groups_;
  Value strip_bytes_;
  ProgramWriter program_;
  Pointer tile_;
  Variable prefetched_;  // From the panel's first strip.
  std::vector<Pointer> strips_;
  std::vector<Value> starts_;
  Value tile_groups_;
};

}  // namespace

void Generate(Builder& b, const ByteMatrixCode& code) { ByteMatrixWriter(b, code).Write(); }

}  // namespace upflow::cpu
