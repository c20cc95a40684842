#include <optional>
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
constexpr int kFewRows = 2;

// For each panel of B, sums a tile of rows at a time into a buffer on the stack, and runs the program over that.
class ByteMatrixWriter {
 public:
  ByteMatrixWriter(Builder& b, const ByteMatrixCode& code)
      : b_(b),
        is_winograd_(code.is_winograd),
        lanes_(b.target().float_lanes()),
        vectors_(code.panel.vectors),
        width_(vectors_ * lanes_),
        group_(GroupSize(b.target())),
        run_groups_(b.Argument(offsetof(Arguments, a.run_groups))),
        strip_bytes_(b.Argument(offsetof(Arguments, strip_bytes))),
        program_(b, code.program, code.panel, offsetof(Arguments, program)),
        tile_(b.StackArray(kI32, (is_winograd_ ? kWinogradPhases : 1) * MatrixTileRows(b.target()) * width_)),
        prefetched_(b.Declare(b.Int(0))) {}

  void Write() {
    const std::optional<Pointer> former_tiles = b_.target().has_tiles ? std::optional(Configure()) : std::nullopt;
    program_.ForPanels([&](const Value& column) {
      const Pointer panel = b_.PointerArgument(offsetof(Arguments, b), kI8) + column / lanes_ * strip_bytes_;
      std::vector<Value> column_sums;
      for (int i = 0; i < vectors_; ++i) {
        column_sums.push_back((panel + strip_bytes_ * i).As(kI32).Load(lanes_));
        strips_.push_back(panel + (strip_bytes_ * i + lanes_ * sizeof(int32_t)));
      }
      starts_ = program_.PrepareScaling(column_sums);
      prefetched_.Set(strip_bytes_ * vectors_);
      if (b_.target().has_tiles) return MultiplyInTiles();
      is_winograd_ ? MultiplyWindows() : MultiplyInVectors();
    });
    if (former_tiles) RestoreTiles(b_, *former_tiles);
  }

 private:
  Pointer Row(const Value& row) const {
    return b_.PointerArgument(offsetof(Arguments, a.data), kU8) +
           (b_.PointerArgument(offsetof(Arguments, a.row_offsets), kI64) + row).Load();
  }

  Value Runs() const { return b_.Argument(offsetof(Arguments, a.runs)); }

  // The body gets the offsets of `step` groups: in bytes of a row of A, and in elements of a strip of B.
  void ForGroups(const Value& first_run, const Value& runs, const Value& step,
                 const std::function<void(const Value& in_a, const Value& in_b)>& body) {
    const Variable in_b = b_.Declare(first_run * run_groups_ * (lanes_ * group_));
    b_.For(first_run, first_run + runs, [&](const Value& run) {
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

  // Calls sum(first, height) for all rows of a tile: at once, or a few at a time if that leaves fewer idle.
  void ForParts(const Value& rows, const std::function<void(const Value& first, int height)>& sum) {
    const int height = MatrixTileRows(b_.target());
    b_.If(
        rows > height - kFewRows, [&] { sum(b_.Int(0), height); },
        [&] { b_.For(0, rows, kFewRows, [&](const Value& first) { sum(first, kFewRows); }); });
  }

  // Widening a panel once spares each tile of rows a twelfth of its instructions.
  std::vector<Pointer> WidenedStrips() {
    const Value elements = strip_bytes_ - lanes_ * sizeof(int32_t);
    std::vector<Pointer> wide(vectors_);
    for (int i = 0; i < vectors_; ++i)
      wide[i] = b_.PointerArgument(offsetof(Arguments, wide_panel), kI16) + elements * i;
    b_.For(0, Select(b_.end() > MatrixTileRows(b_.target()) - kFewRows, elements, 0), 2 * lanes_, [&](const Value& k) {
      for (int i = 0; i < vectors_; ++i) (wide[i] + k).Store(Cast((strips_[i] + k).Load(2 * lanes_), kI16));
    });
    return wide;
  }

  void MultiplyInVectors() {
    const int height = MatrixTileRows(b_.target());
    const std::vector<Pointer> ready = group_ == 2 ? WidenedStrips() : strips_;
    b_.For(b_.begin(), b_.end(), height, [&](const Value& row) {
      const Value rows = Min(b_.end() - row, height);
      ForParts(rows, [&](const Value& first, int part) {
        SumInVectors(row + first, part, b_.Int(0), Runs(), part == height ? ready : strips_, starts_, first);
      });
      b_.For(0, rows, [&](const Value& slot) {
        program_.WriteRow(row + slot, Buffered(slot));
        program_.PrefetchRow(row + slot + height);
      });
    });
  }

  void MultiplyWindows() {
    const int height = MatrixTileRows(b_.target());
    const Value runs = Runs() / kWinogradPhases;
    const std::vector<Value> zeros(vectors_, b_.Constant({kI32, lanes_}, 0));
    std::vector<Pointer> wide(vectors_);
    for (int i = 0; i < vectors_; ++i) wide[i] = strips_[i].As(kI16);
    b_.For(b_.begin(), b_.end(), height, [&](const Value& row) {
      const Value rows = Min(b_.end() - row, height);
      b_.For(0, kWinogradPhases, [&](const Value& phase) {
        ForParts(rows, [&](const Value& first, int part) {
          SumInVectors(row + first, part, phase * runs, runs, wide, zeros, phase * height + first);
        });
      });
      b_.For(0, rows, [&](const Value& slot) {
        CombinePhases(slot);
        const Pointer pixels = b_.PointerArgument(offsetof(Arguments, first_pixels), kI64) + row + slot;
        const Value first = pixels.Load();
        b_.For(first, Min((pixels + 1).Load(), b_.Argument(offsetof(Arguments, pixels))),
               [&](const Value& pixel) { program_.WriteRow(pixel, Buffered((pixel - first) * height + slot)); });
      });
    });
  }

  // Puts a window's results in the place of its first phases.
  void CombinePhases(const Value& slot) {
    constexpr auto kThird = static_cast<int32_t>(0xaaaaaaab);  // Modulo 2^32.
    for (int i = 0; i < vectors_; ++i) {
      const auto place = [&](int phase) {
        return tile_ + (slot + phase * MatrixTileRows(b_.target())) * width_ + i * lanes_;
      };
      Value m[kWinogradPhases];
      for (int phase = 0; phase < kWinogradPhases; ++phase) m[phase] = place(phase).Load(lanes_);
      const Value results[] = {m[0] + (m[1] + m[2]) + (m[3] + m[4]), (m[1] - m[2]) + ((m[3] - m[4]) << 1),
                               (m[1] + m[2]) + ((m[3] + m[4]) << 2), (m[1] - m[2]) + ((m[3] - m[4]) << 3) + m[5]};
      for (int j = 0; j < kWinogradOutputs; ++j) place(j).Store((results[j] * kThird >> 3) + starts_[i]);
    }
  }

  // Fills `height` rows of the buffer, from `slot` on, with the sums over some runs.
  void SumInVectors(const Value& first_row, int height, const Value& first_run, const Value& runs,
                    const std::vector<Pointer>& strips, const std::vector<Value>& starts, const Value& slot) {
    std::vector<Pointer> rows(height);
    std::vector<Variable> sums;
    for (int row = 0; row < height; ++row) {
      rows[row] = Row(first_row + row);
      for (int i = 0; i < vectors_; ++i) sums.push_back(b_.Declare(starts[i]));
    }
    const int unrolled = 4 / group_;
    const Value prefetch_step = b_.Argument(offsetof(Arguments, prefetch_bytes)) * unrolled;
    ForGroups(first_run, runs, b_.Int(unrolled), [&](const Value& in_a, const Value& in_b) {
      for (int group = 0; group < unrolled; ++group) {
        std::vector<Value> columns(vectors_);
        for (int i = 0; i < vectors_; ++i) {
          const Value loaded = (strips[i] + in_b + group * lanes_ * group_).Load(lanes_ * group_);
          columns[i] = group_ == 4 ? loaded : Cast(loaded, kI16);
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
    for (size_t i = 0; i < sums.size(); ++i) (tile_ + slot * width_ + i * lanes_).Store(sums[i].Get());
  }

  void Prefetch(const Value& advance) {
    (strips_[0] + prefetched_.Get()).Prefetch(Pointer::Cache::kL2);
    prefetched_.Set(prefetched_.Get() + advance);
  }

  // Registers 0 to 3 hold sums, 4 and 5 rows of A, and 6 and 7 strips of B.
  Pointer Configure() {
    const Value tile_rows = b_.Argument(offsetof(Arguments, tiles.rows));
    tile_groups_ = Max(Min(run_groups_, kTileRegisterRows), 1);
    const TileShape sums{.rows = tile_rows};
    const TileShape rows{.rows = tile_rows, .row_bytes = tile_groups_ * 4};
    const TileShape strip{.rows = tile_groups_};
    const TileShape shapes[] = {sums, sums, sums, sums, rows, rows, strip, strip};
    return ConfigureTiles(b_, shapes);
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
      program_.PrefetchRow(row + 2 * kTileRegisterRows);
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
    ForGroups(b_.Int(0), Runs(), tile_groups_, [&](const Value& in_a, const Value& in_b) {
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
  bool is_winograd_;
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
