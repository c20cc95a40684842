#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/dot_products.h"
#include "backends/cpu/compiler/quantized/byte_kernels.h"
#include "backends/cpu/compiler/quantized/program_writer.h"

namespace upflow::cpu {
namespace {

using enum Scalar;
using Arguments = ByteMatrixArguments;
using Method = ByteMatrixCode::Method;

constexpr int kLineBytes = 64;
constexpr int kFewRows = 2;

// For each panel of B, sums a tile of rows at a time into a buffer, and runs the program over that.
class ByteMatrixWriter {
 public:
  ByteMatrixWriter(Builder& b, const ByteMatrixCode& code)
      : b_(b),
        method_(code.method),
        lanes_(b.target().float_lanes()),
        vectors_(code.panel.vectors),
        width_(vectors_ * lanes_),
        group_(GroupSize(b.target(), method_)),
        run_groups_(b.Argument(offsetof(Arguments, a.run_groups))),
        strip_bytes_(b.Argument(offsetof(Arguments, strip_bytes))),
        program_(b, code.program, code.panel, offsetof(Arguments, program)),
        tile_(DeclareBuffer()),
        prefetched_(b.Declare(b.Int(0))) {}

  void Write() {
    if (!b_.target().has_tiles) {
      return ForPanels([&](const Value& column) {
        prefetched_.Set(StripOffset(column + width_));
        WinogradAxes(method_) > 0 ? MultiplyWindows() : MultiplyInVectors();
      });
    }
    const Pointer former_tiles = Configure();
    const Variable half = b_.Declare(b_.Int(0));
    SumInTiles(b_.Int(0), b_.Int(0), half.Get(), [] {});
    ForPanels([&](const Value& column) { MultiplyInTiles(column, half); });
    RestoreTiles(b_, former_tiles);
  }

 private:
  Pointer DeclareBuffer() const {
    if (WinogradAxes(method_) > 0) return b_.PointerArgument(offsetof(Arguments, phase_sums), kI32);
    return b_.StackArray(kI32, (b_.target().has_tiles ? 2 : 1) * MatrixTileRows(b_.target()) * width_);
  }

  Pointer Weights() const { return b_.PointerArgument(offsetof(Arguments, b), kI8); }
  Value StripOffset(const Value& column) const { return column / lanes_ * strip_bytes_; }

  void ForPanels(const std::function<void(const Value& column)>& multiply) {
    program_.ForPanels([&](const Value& column) {
      const Pointer panel = Weights() + StripOffset(column);
      for (int i = 0; i < vectors_; ++i) {
        column_sums_.push_back((panel + strip_bytes_ * i).As(kI32).Load(lanes_));
        strips_.push_back(panel + (strip_bytes_ * i + lanes_ * sizeof(int32_t)));
      }
      starts_ = program_.PrepareScaling(column_sums_);
      multiply(column);
    });
  }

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

  void Buffer(const std::vector<Variable>& sums, const Value& slot) const {
    for (size_t i = 0; i < sums.size(); ++i) (tile_ + slot * width_ + i * lanes_).Store(sums[i].Get());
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

  Value StripElements() const { return strip_bytes_ - lanes_ * sizeof(int32_t); }

  // Room for the panel in another form.
  std::vector<Pointer> SpareStrips(Scalar element) const {
    std::vector<Pointer> spare(vectors_);
    for (int i = 0; i < vectors_; ++i) {
      spare[i] = (b_.PointerArgument(offsetof(Arguments, wide_panel), kI16) + StripElements() * i).As(element);
    }
    return spare;
  }

  // Widening a panel once spares each tile of rows a twelfth of its instructions.
  void WidenStrips() {
    const std::vector<Pointer> wide = SpareStrips(kI16);
    const Value elements = Select(b_.end() > MatrixTileRows(b_.target()) - kFewRows, StripElements(), 0);
    b_.For(0, elements, 2 * lanes_, [&](const Value& k) {
      for (int i = 0; i < vectors_; ++i) (wide[i] + k).Store(Cast((strips_[i] + k).Load(2 * lanes_), kI16));
    });
  }

  Value NarrowShift() const { return b_.Argument(offsetof(Arguments, narrow.shift), kI32); }
  // Signed rows meet weights that are raised by 128.
  Value NarrowFlip() const { return Select(NarrowShift() == 0, b_.Constant({kI8}, 0), INT8_MIN); }

  // Makes groups of four. A group of zeros follows, for the end of narrow rows.
  void RegroupStrips() {
    const std::vector<Pointer> regrouped = SpareStrips(kI8);
    std::vector<int> picks(2 * lanes_);
    for (int i = 0; i < 2 * lanes_; ++i) picks[i] = i % 2 * lanes_ + i / 2;
    b_.For(0, StripElements(), 4 * lanes_, [&](const Value& k) {
      for (int i = 0; i < vectors_; ++i) {
        const Value pairs = (strips_[i] + k).As(kI16).Load(2 * lanes_);
        (regrouped[i] + k).Store(Bitcast(Shuffle(pairs, pairs, picks), kI8) ^ NarrowFlip());
      }
    });
    for (const Pointer& strip : regrouped) (strip + StripElements()).Store(Broadcast(NarrowFlip(), 4 * lanes_));
  }

  void IfNarrow(const std::function<void()>& then, const std::function<void()>& otherwise) {
    if (method_ != Method::kNarrowing) return otherwise();
    b_.If(b_.Argument(offsetof(Arguments, narrow.pairs)) != 0, then, otherwise);
  }

  void MultiplyInVectors() {
    const int height = MatrixTileRows(b_.target());
    if (group_ == 2) IfNarrow([&] { RegroupStrips(); }, [&] { WidenStrips(); });
    for (int i = 0; method_ == Method::kNarrowing && i < vectors_; ++i)
      shifted_starts_.push_back(starts_[i] + column_sums_[i] * NarrowShift());
    const std::vector<Pointer> ready = group_ == 2 ? SpareStrips(kI16) : strips_;
    b_.For(b_.begin(), b_.end(), height, [&](const Value& row) {
      const Value rows = Min(b_.end() - row, height);
      const auto sum_part = [&](const Value& first, int part) {
        SumInVectors(row + first, part, b_.Int(0), Runs(), part == height ? ready : strips_, starts_, first);
      };
      IfNarrow([&] { SumNarrowTile(row, rows); }, [&] { ForParts(rows, sum_part); });
      b_.For(0, rows, [&](const Value& slot) {
        program_.WriteRow(row + slot, Buffered(slot));
        program_.PrefetchRow(row + slot + height);
      });
    });
  }

  void SumNarrowTile(const Value& first_row, const Value& rows) {
    b_.For(0, rows, NarrowRows::kRows, [&](const Value& slot) {
      b_.If(
          NarrowShift() == 0, [&] { SumNarrowRows(first_row + slot, /*is_signed=*/false, slot); },
          [&] { SumNarrowRows(first_row + slot, /*is_signed=*/true, slot); });
    });
  }

  void SumNarrowRows(const Value& first_row, bool is_signed, const Value& slot) {
    std::vector<Variable> sums;
    for (int row = 0; row < NarrowRows::kRows; ++row) {
      const Pointer row_sum = b_.PointerArgument(offsetof(Arguments, narrow.sums), kI32) + first_row + row;
      for (int i = 0; i < vectors_; ++i)
        sums.push_back(b_.Declare(is_signed ? shifted_starts_[i] + row_sum.Load() * INT8_MIN : starts_[i]));
    }
    b_.If(
        b_.Argument(offsetof(Arguments, narrow.pairs)) == 2, [&] { AddNarrowTerms(first_row, is_signed, 2, sums); },
        [&] { AddNarrowTerms(first_row, is_signed, 1, sums); });
    AddOutliers(first_row, is_signed, sums);
    Buffer(sums, slot);
  }

  void AddNarrowTerms(const Value& first_row, bool is_signed, int pairs, std::span<const Variable> sums) {
    const std::vector<Pointer> strips = SpareStrips(kI8);
    const Value length = b_.Argument(offsetof(Arguments, narrow.length));
    const Value ones = b_.Constant({kI16, 2 * lanes_}, 1);
    std::vector<Pointer> rows = {b_.PointerArgument(offsetof(Arguments, narrow.data), kU8) + first_row * length};
    while (rows.size() < NarrowRows::kRows) rows.push_back(rows.back() + length);
    const Value prefetch_step = b_.Argument(offsetof(Arguments, prefetch_bytes)) * 2;
    b_.For(0, length, NarrowRows::kUnit, [&](const Value& k) {
      for (int first = 0; first < NarrowRows::kUnit; first += 4 * pairs) {
        auto sum = sums.begin();
        for (const Pointer& row : rows) {
          for (int i = 0; i < vectors_; ++i, ++sum) {
            const auto products = [&](int term) {
              const Value a = Broadcast((row + k + term).As(kI32).Load(), lanes_);
              const Value b = (strips[i] + k * lanes_ + term * lanes_).Load(4 * lanes_);
              return is_signed ? MultiplyBytePairs(b, a) : MultiplyBytePairs(a, b);
            };
            sum->Set(AddPairDots(sum->Get(), pairs == 2 ? products(0) + products(4) : products(first), ones));
          }
        }
      }
      Prefetch(prefetch_step);
    });
  }

  void AddOutliers(const Value& first_row, bool is_signed, std::span<const Variable> sums) {
    const std::vector<Pointer> strips = SpareStrips(kI8);
    const Pointer bounds =
        b_.PointerArgument(offsetof(Arguments, narrow.first_rounds), kI64) + Cast(first_row, kU64) / NarrowRows::kRows;
    b_.For(bounds.Load(), (bounds + 1).Load(), [&](const Value& index) {
      Pointer outlier = b_.PointerArgument(offsetof(Arguments, narrow.rounds), kU8) + index * sizeof(NarrowRows::Round);
      for (auto sum = sums.begin(); sum != sums.end(); outlier = outlier + sizeof(Outlier)) {
        const Value weight = (outlier + offsetof(Outlier, weight)).As(kI32).Load();
        const Value value = Broadcast((outlier + offsetof(Outlier, value)).As(kI32).Load(), lanes_);
        for (int i = 0; i < vectors_; ++i, ++sum) {
          const Value words = (strips[i] + weight).As(kI16).Load(2 * lanes_);
          sum->Set(AddPairDots(sum->Get(), value, is_signed ? words & UINT8_MAX : words << 8 >> 8));
        }
      }
    });
  }

  // The buffer has a tile of rows for each phase along the lines and each line of a window.
  void MultiplyWindows() {
    const int height = MatrixTileRows(b_.target());
    const bool is_square = method_ == Method::kWinogradSquares;
    const int lines = is_square ? kWinogradOutputs : 1;
    const int inner_phases = is_square ? kWinogradPhases : 1;
    const Value runs = Runs() / (kWinogradPhases * inner_phases);
    const std::vector<Value> zeros(vectors_, b_.Constant({kI32, lanes_}, 0));
    std::vector<Pointer> wide(vectors_);
    for (int i = 0; i < vectors_; ++i) wide[i] = strips_[i].As(kI16);
    b_.For(b_.begin(), b_.end(), height, [&](const Value& row) {
      const Value rows = Min(b_.end() - row, height);
      b_.For(0, kWinogradPhases, [&](const Value& phase) {
        const Value first_slot = phase * (lines * height);
        b_.For(0, inner_phases, [&](const Value& inner) {
          ForParts(rows, [&](const Value& first, int part) {
            SumInVectors(row + first, part, (phase * inner_phases + inner) * runs, runs, wide, zeros,
                         first_slot + inner * height + first);
          });
        });
        if (!is_square) return;
        b_.For(first_slot, first_slot + rows,
               [&](const Value& slot) { CombinePhases(slot, height, [](const Value& sums, int) { return sums; }); });
      });
      b_.For(0, rows, [&](const Value& slot) { FinishWindow(row + slot, slot, lines); });
    });
  }

  void FinishWindow(const Value& window, const Value& slot, int lines) {
    constexpr uint32_t kThird = 0xaaaaaaab;  // Modulo 2^32.
    const int height = MatrixTileRows(b_.target());
    const int bits = 3 * WinogradAxes(method_);
    const auto unscale = [&](const Value& sums, int i) {
      const Value middle = column_sums_[i] * -INT8_MIN;
      const auto inverse = static_cast<int32_t>(lines == 1 ? kThird : kThird * kThird);
      return ((sums * inverse - (middle << bits)) >> bits) + (middle + starts_[i]);
    };
    const Value line_pixels = b_.Argument(offsetof(Arguments, line_pixels));
    const Value line_windows = (line_pixels + (kWinogradOutputs - 1)) / kWinogradOutputs;
    const Value x = window % line_windows * kWinogradOutputs;
    const Value first_line = window / line_windows * lines;
    b_.For(0, lines, [&](const Value& line) {
      CombinePhases(slot + line * height, lines * height, unscale);
      const Value first = (first_line + line) * line_pixels + x;
      const Value end = Min(first + Min(line_pixels - x, kWinogradOutputs), b_.Argument(offsetof(Arguments, pixels)));
      b_.For(first, end, [&](const Value& pixel) {
        program_.WriteRow(pixel, Buffered(((pixel - first) * lines + line) * height + slot));
      });
    });
  }

  // Puts the four results of six phases, which lie `stride` rows apart, in the place of the first phases.
  void CombinePhases(const Value& slot, int stride, const std::function<Value(const Value&, int vector)>& finish) {
    for (int i = 0; i < vectors_; ++i) {
      const auto place = [&](int phase) { return tile_ + slot * width_ + (phase * stride * width_ + i * lanes_); };
      Value m[kWinogradPhases];
      for (int phase = 0; phase < kWinogradPhases; ++phase) m[phase] = place(phase).Load(lanes_);
      const Value results[] = {m[0] + (m[1] + m[2]) + (m[3] + m[4]), (m[1] - m[2]) + ((m[3] - m[4]) << 1),
                               (m[1] + m[2]) + ((m[3] + m[4]) << 2),
                               (m[1] - m[2]) + ((m[3] - m[4]) << 3) + (m[5] << 2)};
      for (int j = 0; j < kWinogradOutputs; ++j) place(j).Store(finish(results[j], i));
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
    Buffer(sums, slot);
  }

  void Prefetch(const Value& advance) {
    (Weights() + prefetched_.Get()).Prefetch(Pointer::Cache::kL2);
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

  Value FirstRowOf(const Value& tile) const {
    return Min((b_.PointerArgument(offsetof(Arguments, tiles.first_rows), kI64) + tile).Load(), b_.end());
  }

  // The tile unit and the vector units work at once: while the program runs over one block's sums, in one half of the
  // buffer, the next block is summed into the other. A block is two tiles of rows by a panel.
  void MultiplyInTiles(const Value& column, const Variable& half) {
    const Value has_next_panel = b_.Argument(offsetof(Arguments, program.first_column)) + column + width_ <
                                 b_.Argument(offsetof(Arguments, program.end_column));
    const Value steps = Max(Runs() * run_groups_ / tile_groups_ * ((vectors_ + 1) / 2), 1);
    const Variable tile = b_.Declare(b_.Int(0));
    const Variable next_row = b_.Declare(b_.Int(0));
    const auto finish_before = [&](const Value& end) {
      b_.For(next_row.Get(), end, [&](const Value& row) {
        const Value slot = (b_.PointerArgument(offsetof(Arguments, tiles.slots), kU8) + row).Load();
        std::vector<Value> sums = Buffered(half.Get() + Cast(slot, kI64));
        for (int i = 0; i < vectors_; ++i) sums[i] = sums[i] + starts_[i];
        program_.WriteRow(row, sums);
        program_.PrefetchRow(row + 2 * kTileRegisterRows);
      });
      next_row.Set(end);
    };
    const Value step_rows = (steps + 2 * kTileRegisterRows - 1) / steps;
    b_.While([&] { return next_row.Get() < b_.end(); },
             [&] {
               const Value end = FirstRowOf(tile.Get() + 2);
               const Value goes_on = end < b_.end();
               const Value other_half = half.Get() ^ 2 * kTileRegisterRows;
               tile.Set(Select(goes_on, tile.Get() + 2, 0));
               b_.If(goes_on | has_next_panel, [&] {
                 SumInTiles(tile.Get(), Select(goes_on, column, column + width_), other_half,
                            [&] { finish_before(Min(next_row.Get() + step_rows, end)); });
               });
               finish_before(end);
               half.Set(other_half);
             });
  }

  // Fills the buffer, from `slot` on, with a block's sums. `meanwhile` follows each step along the depth.
  void SumInTiles(const Value& first_tile, const Value& column, const Value& slot,
                  const std::function<void()>& meanwhile) {
    const Pointer rows[] = {Row(FirstRowOf(first_tile)), Row(FirstRowOf(first_tile + 1))};
    const Value has_second_tile = FirstRowOf(first_tile + 1) < b_.end();
    prefetched_.Set(Select(first_tile == 0, StripOffset(column + width_), prefetched_.Get()));
    b_.For(0, vectors_, 2, [&](const Value& first_strip) {
      const auto for_sums = [&](const std::function<void(const TileRegister& sums, int tile, int strip)>& body) {
        const auto for_strips = [&](int tile) {
          body({b_, 2 * tile}, tile, 0);
          const auto second = [&] { body({b_, 2 * tile + 1}, tile, 1); };
          vectors_ % 2 == 0 ? second() : b_.If(first_strip + 1 < vectors_, second);
        };
        for_strips(0);
        b_.If(has_second_tile, [&] { for_strips(1); });
      };
      const Pointer strips = Weights() + (StripOffset(column) + first_strip * strip_bytes_ + lanes_ * sizeof(int32_t));
      const Value prefetch_bytes =
          b_.Argument(offsetof(Arguments, prefetch_bytes)) * tile_groups_ / ((vectors_ + 1) / 2);
      for_sums([](const TileRegister& sums, int, int) { sums.Zero(); });
      ForGroups(b_.Int(0), Runs(), tile_groups_, [&](const Value& in_a, const Value& in_b) {
        for_sums([&](const TileRegister& sums, int tile, int strip) {
          const TileRegister a(b_, 4 + tile);
          const TileRegister columns(b_, 6 + strip);
          if (strip == 0) a.Load(rows[tile] + in_a, b_.Argument(offsetof(Arguments, tiles.row_stride)));
          // Streamed, so that the rows are still in L1 for the panel's other strips.
          if (tile == 0) columns.Stream(strips + (strip_bytes_ * strip + in_b), kTileRegisterRowBytes);
          sums.AddProduct(a, kU8, columns, kI8);
        });
        b_.For(0, prefetch_bytes, kLineBytes, [&](const Value&) { Prefetch(kLineBytes); });
        meanwhile();
      });
      for_sums([&](const TileRegister& sums, int tile, int strip) {
        sums.Store(tile_ + (slot + tile * kTileRegisterRows) * width_ + (first_strip + strip) * lanes_, width_);
      });
    });
  }

  Builder& b_;
  Method method_;
  int lanes_;
  int vectors_;
  int width_;
  int group_;
  Value run_groups_;
  Value strip_bytes_;
  ProgramWriter program_;
  Pointer tile_;
  Variable prefetched_;  // From the call's first strip.
  std::vector<Pointer> strips_;
  std::vector<Value> column_sums_;
  std::vector<Value> starts_;
  std::vector<Value> shifted_starts_;  // For signed narrow rows.
  Value tile_groups_;
};

}  // namespace

void Generate(Builder& b, const ByteMatrixCode& code) { ByteMatrixWriter(b, code).Write(); }

}  // namespace upflow::cpu
