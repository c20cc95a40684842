#include "backends/cpu/tuned/product.h"

#include <sched.h>

#include <algorithm>
#include <bit>
#include <limits>

#include "graph/base/cpu_caches.h"

namespace upflow::cpu {
namespace {

// Longer sums are made in several passes, so that two panels of B and a block of A fit in L2 together.
constexpr int64_t kLongestPass = 768;
constexpr int64_t kLongestRun = 96;
constexpr int64_t kLeastBalancedExtent = 96;  // Of B, either way: with less, copying A costs more than it saves.
constexpr int64_t kGroupBalanceFloats = sizeof(GroupBalance) / sizeof(float);
// Cores seldom run at one speed, and all wait for the last task, so tasks are short.
constexpr int64_t kTasksPerThread = 16;
constexpr double kLeastTaskWork = 250e3;  // Multiply-adds.

int64_t EvenPiece(int64_t total, int64_t most) {
  return total <= most ? total : PiecesOf(total, PiecesOf(total, most));
}

// Fetching rows from the core that wrote them stalls a product, whereas B arrives unnoticed behind enough rows. So
// threads keep to the same rows from one layer to the next, in as many equal groups as get enough.
int64_t RowOwners(int64_t rows, int64_t threads) {
  constexpr int64_t kRowsToHideB = 48;
  int64_t owners = std::clamp<int64_t>(rows / kRowsToHideB, 1, threads);
  while (threads % owners != 0) --owners;
  return owners;
}

// With fewer terms or columns, copying A and padding cost more than they save. Float16 has more digits to lose.
bool GainsByPairs(const Product::Weights& b) { return b.depth >= 24 && b.columns >= 16 && b.element != Scalar::kF16; }

// Where a row of B is contiguous. A few rows at a time, so that both sides are walked a cache line at a time.
template <class Element>
void CopyToPanels(const UnpackedMatrix& b, int64_t width, Element* packed) {
  constexpr int64_t kRowsAtOnce = 16;
  const int64_t panel_floats = b.taps * b.depth * width;
  for (int64_t first_k = 0; first_k < b.depth; first_k += kRowsAtOnce) {
    const int64_t rows = std::min(kRowsAtOnce, b.depth - first_k);
    for (int64_t first_column = 0; first_column < b.columns; first_column += width) {
      const int64_t columns = std::min(width, b.columns - first_column);
      for (int64_t tap = 0; tap < b.taps; ++tap) {
        const Element* from = static_cast<const Element*>(b.data) + tap + first_k * b.depth_stride + first_column;
        Element* to = packed + first_column / width * panel_floats + (tap * b.depth + first_k) * width;
        for (int64_t k = 0; k < rows; ++k) std::copy_n(from + k * b.depth_stride, columns, to + k * width);
      }
    }
  }
}

// A few columns at a time are read from end to end, which the processor's prefetcher can follow.
template <class Element>
void TransposeToPanels(const UnpackedMatrix b, int64_t width, Element* packed) {
  constexpr int64_t kAbreast = 16;
  for (int64_t first = 0, columns = 0; first < b.columns; first += columns) {
    columns = std::min({kAbreast, b.columns - first, width - first % width});
    const Element* from = static_cast<const Element*>(b.data) + first * b.column_stride;
    Element* to = packed + first / width * b.taps * b.depth * width + first % width;
    for (int64_t k = 0; k < b.depth; ++k) {
      for (int64_t tap = 0; tap < b.taps; ++tap) {
        const Element* terms = from + k * b.depth_stride + tap;
        Element* row = to + (tap * b.depth + k) * width;
#pragma GCC unroll 8
        for (int64_t i = 0; i < columns; ++i) row[i] = terms[i * b.column_stride];
      }
    }
  }
}

template <class Element>
void PackPanels(const UnpackedMatrix& b, int64_t width, Element* packed) {
  const int64_t panel_floats = b.taps * b.depth * width;
  if (b.columns % width != 0) std::fill_n(packed + b.columns / width * panel_floats, panel_floats, 0);
  b.column_stride == 1 ? CopyToPanels(b, width, packed) : TransposeToPanels(b, width, packed);
}

// To nearest even, and a NaN stays one.
uint32_t Bfloat16Of(float number) {
  const auto bits = std::bit_cast<uint32_t>(number);
  return (bits << 1 > 0xff000000 ? bits | 0x400000 : bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}
uint32_t Bfloat16Of(uint16_t bits) { return bits; }

// A row of a panel holds two terms of each column, the earlier in the low bits.
template <class Element>
void PackPairs(const UnpackedMatrix& b, int64_t width, int64_t pairs, uint32_t* packed) {
  const int64_t terms = b.taps * b.depth;
  for (int64_t first_column = 0; first_column < b.columns; first_column += width) {
    const int64_t columns = std::min(width, b.columns - first_column);
    const Element* panel = static_cast<const Element*>(b.data) + first_column * b.column_stride;
    std::fill_n(packed, pairs * width, 0);
    for (int64_t term = 0; term < terms; ++term) {
      const Element* from = panel + term / b.depth + term % b.depth * b.depth_stride;
      uint32_t* to = packed + term / 2 * width;
      for (int64_t i = 0; i < columns; ++i) to[i] |= Bfloat16Of(from[i * b.column_stride]) << term % 2 * 16;
    }
    packed += pairs * width;
  }
}

}  // namespace

int64_t CachedFloats() {
  // Smaller blocks would cost more in passes over the other operand than they save, whatever the cache.
  constexpr int64_t kLeast = 96 << 10;
  static const int64_t kFloats = DataCacheOfEachThread(sched_getcpu(), 2).value_or(0) * 3 / 8 / sizeof(float);
  return std::clamp(kFloats, kLeast, 2 * kLeast);
}

Interval ShareOf(int64_t total, int64_t index, int64_t parts, int64_t unit) {
  const int64_t units = PiecesOf(total, unit);
  const auto cut = [&](int64_t part) { return std::min(PiecesOf(units * part, parts) * unit, total); };
  return {cut(index), cut(index + 1)};
}

int64_t ThreadsFor(const kit::Host& host, double work) {
  constexpr double kLeastForOneThread = 100e3;  // A few microseconds, which is about what it takes to involve it.
  return std::clamp<double>(work / kLeastForOneThread, 1, host.thread_count());
}

int Product::VectorsFor(const Target& target, int64_t columns) {
  const auto cost = [&](int vectors) {
    const double rows = TileRows(target, vectors);
    // Each multiply-add counts once and each load a little; a load of B, which comes from L2, more than one of A.
    return RoundedUp(columns, vectors * target.float_lanes()) * (1 + 0.3 / vectors + 0.8 / rows);
  };
  int best = 1;
  for (int vectors = 2; vectors <= target.vector_registers / 8; ++vectors) {
    if (cost(vectors) < cost(best)) best = vectors;
  }
  return best;
}

Product::Rows Product::RowsFor(const Dim& rows) {
  if (!rows.is_static()) return Rows::kAny;
  return rows == 1 ? Rows::kOne : Rows::kMany;
}

Product::Product(Codegen& codegen, int vectors, Activation activation, Rows rows, Scalar b)
    : Product(codegen, MatrixCode{vectors, activation, b}, rows) {}

Product::Product(Codegen& codegen, MatrixCode code, Rows rows)
    : width_(code.vectors * codegen.target().float_lanes()),
      tile_rows_(TileRows(codegen.target(), code.vectors, code.terms)),
      element_size_(SizeOf(code.b)),
      rows_(rows),
      longest_pass_(kLongestPass),
      terms_(code.terms) {
  const bool uses_tiles = rounds() && codegen.target().has_tiles;
  if (uses_tiles) pair_unit_ = MatrixTilesCode::kBlock / 2;
  if (rounds()) code.b = Scalar::kF32;
  if (copies()) copy_ = rounds() ? codegen.Code(RoundRowsCode{}) : codegen.Code(BalanceRowsCode{});
  if (rows != Rows::kMany) single_row_ = codegen.Code(MatrixRowCode{code.vectors, code.activation, code.b, terms_});
  if (rows == Rows::kOne) return;
  if (uses_tiles) {
    tile_rows_ = MatrixTilesCode::kBlock;
    longest_pass_ = std::numeric_limits<int64_t>::max();
    final_sums_ = codegen.Code(MatrixTilesCode{code.activation});
    return;
  }
  partial_sums_ = final_sums_ = codegen.Code(code);
  if (std::exchange(code.activation, Activation::kClamp) != Activation::kClamp) partial_sums_ = codegen.Code(code);
}

bool Product::Balances(const Target& target, const Weights& b) {
  return target.has_spare_adders && b.may_balance && b.element == Scalar::kF32 && b.rows != Rows::kOne &&
         b.depth % kBalancedTerms == 0 && std::min(b.depth, b.columns) >= kLeastBalancedExtent;
}

Product Product::ForWeights(Codegen& codegen, const Weights& weights) {
  const Target& target = codegen.target();
  MatrixCode code{VectorsFor(target, weights.columns), weights.activation, weights.element};
  if (codegen.precision() == Precision::kBfloat16 && GainsByPairs(weights)) {
    code.terms = Terms::kPairs;
    if (target.has_tiles) code.vectors = MatrixTilesCode::kBlock / target.float_lanes();
  } else if (Balances(target, weights)) {
    code.terms = Terms::kBalanced;
    code.vectors = kBalancedVectors;
  }
  code.has_runs = weights.has_runs && code.terms != Terms::kPairs && weights.depth > kLongestRun;
  return {codegen, code, weights.rows};
}

void Product::Pack(const UnpackedMatrix& b, float* packed) const {
  const bool is_wide = element_size_ == sizeof(float);
  if (rounds()) {
    const auto pack = is_wide ? PackPairs<float> : PackPairs<uint16_t>;
    return pack(b, width_, PairsIn(b.taps * b.depth), reinterpret_cast<uint32_t*>(packed));
  }
  is_wide ? PackPanels(b, width_, packed) : PackPanels(b, width_, reinterpret_cast<uint16_t*>(packed));
  if (terms_ == Terms::kBalanced) BalanceWeights(BalancedLayoutOf(b.taps * b.depth, b.columns), packed);
}

// Of rows, or of balanced groups. An odd number of lines keeps the rows of a tile out of each other's cache sets.
int64_t Product::CopyStride(int64_t depth) const {
  if (rounds()) return (PiecesOf(depth, 2 * kLineFloats) | 1) * kLineFloats;
  return kGroupBalanceFloats + RoundedUp(depth * kBalancedRows, kLineFloats);
}

int64_t Product::ScratchFloats(int64_t rows, int64_t depth) const {
  if (rounds()) return RoundedUp(rows, tile_rows_) * CopyStride(depth) + kLineFloats;
  return copies() ? PiecesOf(rows, kBalancedRows) * CopyStride(depth) : 0;
}

void Product::Copy(const MatrixArguments& whole, Interval rows, float* scratch) const {
  if (!copies()) return;
  const int64_t depth = whole.taps * whole.depth;
  const CopyRowsArguments arguments{
      whole, scratch, CopyStride(depth),
      rounds() ? nullptr : whole.b + BalancedLayoutOf(depth, whole.columns).term_scales_at()};
  copy_(&arguments, rows.begin, rows.end);
}

// The rows from `first_row` on, as a product of their own.
MatrixArguments Product::OfCopy(const MatrixArguments& whole, int64_t first_row, const float* copy) const {
  const int64_t depth = whole.taps * whole.depth;
  MatrixArguments own{.a = copy,
                      .a_stride = CopyStride(depth),
                      .depth = rounds() ? PairsIn(depth) : depth,
                      .b = whole.b,
                      .epilogue = whole.epilogue.From(first_row, 0)};
  if (rounds()) return own;
  own.a += kGroupBalanceFloats;
  own.a_step = kBalancedRows;
  own.group_balances = reinterpret_cast<const GroupBalance*>(copy);
  own.panel_balances =
      reinterpret_cast<const PanelBalance*>(whole.b + BalancedLayoutOf(depth, whole.columns).balances_at());
  return own;
}

MatrixArguments Product::ColumnsOf(const MatrixArguments& whole, Interval columns) const {
  MatrixArguments part = whole;
  part.b += PanelFloats(whole.taps * whole.depth) * (columns.begin / width_);
  part.panel_stride = whole.taps * whole.depth * width_;
  part.columns = columns.size();
  if (part.panel_balances != nullptr) part.panel_balances += columns.begin / width_;
  part.epilogue = whole.epilogue.From(0, columns.begin);
  return part;
}

void Product::RunBlock(const MatrixArguments& whole, const ProductBlock& block) const {
  if (block.rows_are_new) Copy(whole, block.rows, block.scratch);
  if (!block.is_single_row) return Run(whole, block.rows, block.columns, block.scratch);
  const MatrixArguments own = ColumnsOf(copies() ? OfCopy(whole, 0, block.scratch) : whole, block.columns);
  single_row_(&own, 0, 1);
}

void Product::Run(const MatrixArguments& whole, Interval rows, Interval columns, const float* copy) const {
  if (rows.size() <= 0 || columns.size() <= 0) return;
  if (!copies()) return RunPasses(whole, rows, columns);
  RunPasses(OfCopy(whole, rows.begin, copy), {0, rows.size()}, columns);
}

void Product::RunPasses(const MatrixArguments& whole, Interval rows, Interval columns) const {
  const int64_t total_depth = whole.taps * whole.depth;
  const int64_t tiles = PiecesOf(rows.size(), tile_rows_);
  MatrixArguments pass = ColumnsOf(whole, columns);
  pass.run =
      RoundedUp(EvenPiece(std::min(whole.depth, longest_pass_), kLongestRun), std::max<int64_t>(step_terms(), 4));
  pass.prefetch_step = PiecesOf(PanelFloats(1) * sizeof(float), tiles);
  const float* panels = pass.b;
  const float* following_panel = panels + PanelFloats(total_depth) * PiecesOf(columns.size(), width_);
  if (total_depth <= longest_pass_) {
    pass.after_last_panel = following_panel;
    return final_sums_(&pass, rows.begin, rows.end);
  }

  const int64_t depth_per_pass = RoundedUp(EvenPiece(whole.depth, longest_pass_), step_terms());
  const int64_t taps_per_pass = EvenPiece(whole.taps, std::max<int64_t>(longest_pass_ / whole.depth, 1));
  for (int64_t done = 0; done < total_depth;) {
    const int64_t tap = done / whole.depth;
    const int64_t k = done % whole.depth;
    pass.a = whole.a + k * whole.a_step;
    pass.tap_offsets = whole.tap_offsets + tap;
    pass.taps = std::min(taps_per_pass, whole.taps - tap);
    pass.depth = std::min(depth_per_pass, whole.depth - k);
    pass.b = panels + PanelFloats(done);
    const bool first = done == 0;
    done += pass.taps * pass.depth;
    const bool last = done == total_depth;
    pass.after_last_panel = last ? following_panel : panels + PanelFloats(done);
    RunPass(pass, rows, first, last);
    if (!last && kit::ShouldStop()) return;
  }
}

void Product::RunPass(MatrixArguments pass, Interval rows, bool first, bool last) const {
  EpilogueArguments& epilogue = pass.epilogue;
  if (!first) {
    pass.cross_term_factor = 0;
    epilogue.bias = nullptr;
    epilogue.addend = epilogue.result;
    epilogue.addend_stride = epilogue.result_stride;
  }
  if (!last) {
    epilogue.alpha = EpilogueArguments().alpha;
    epilogue.beta = EpilogueArguments().beta;
  }
  (last ? final_sums_ : partial_sums_)(&pass, rows.begin, rows.end);
}

Tiling Product::Tile(const kit::Host& host, int64_t batch, int64_t rows, int64_t depth, int64_t columns,
                     bool copies_rows) const {
  // A few rows take as long as a whole tile, since the time goes into fetching B.
  const double work = double(batch) * std::max(rows, tile_rows_) * depth * columns;
  const int64_t threads = ThreadsFor(host, work);
  // All threads read the whole of one operand, so let that be the smaller.
  Tiling tiling{.threads = threads,
                .batch = batch,
                .rows = rows,
                .columns = columns,
                .row_unit = tile_rows_,
                .keeps_rows = rows > columns,
                .single_row = rows == 1 && rows_ != Rows::kMany};
  if (batch == 0 || rows == 0 || columns == 0) return tiling;

  const int64_t tiles = PiecesOf(rows, tile_rows_);
  const int64_t panels = PiecesOf(columns, width_);
  const int64_t tasks_per_thread = std::clamp<double>(work / threads / kLeastTaskWork, 2, kTasksPerThread);
  const int64_t wanted = threads == 1 ? 1 : PiecesOf(threads * tasks_per_thread, batch);
  const int64_t sharers = PiecesOf(threads, batch);
  if (tiling.single_row) {
    tiling.row_parts = 1;
    tiling.column_parts = std::min(PiecesOf(panels, kRowStreams), wanted);
    tiling.keeps_rows = true;
    tiling.scratch_floats = ScratchFloats(1, depth);
    return tiling;
  }
  if (copies_rows || copies()) {
    TileCopies(tiling, wanted, depth, copies_rows);
    return tiling;
  }
  const int64_t pass_depth = std::clamp<int64_t>(EvenPiece(depth, longest_pass_), 1, longest_pass_);
  const int64_t fewest_row_parts = PiecesOf(rows * pass_depth, CachedFloats());
  // If B is small, short blocks of rows cost nothing, and finish each line of the result while it is near.
  if (tiling.keeps_rows && PackedFloats(depth, columns) <= CachedFloats() / 4) {
    const int64_t short_blocks = std::max(wanted, PiecesOf(rows * (pass_depth + columns), CachedFloats() / 4));
    tiling.row_parts = std::min(tiles, RoundedUp(short_blocks, sharers));
    tiling.column_parts = std::min(panels, PiecesOf(wanted, tiling.row_parts));
    return tiling;
  }
  const int64_t owners = tiling.keeps_rows ? sharers : RowOwners(rows, sharers);
  tiling.keeps_rows |= owners > 1 && (owners * panels % sharers == 0 || owners * panels >= 4 * sharers);
  if (!tiling.keeps_rows) {
    tiling.column_parts = std::min(panels, wanted);
    // A thread takes the row parts of one panel in turn, which is free if the panel stays cached, and they are tall
    // enough to hide the fetching of the next.
    constexpr int64_t kLeastTiles = 4;
    const int64_t free_parts = depth * width_ <= CachedFloats() ? std::min(wanted / panels, tiles / kLeastTiles) : 0;
    const int64_t parts = std::max(fewest_row_parts, free_parts);
    const bool uneven = panels < 4 * sharers && panels * parts % sharers != 0;
    tiling.row_parts = std::min(tiles, uneven ? RoundedUp(parts, sharers) : parts);
    return tiling;
  }
  tiling.row_parts = std::min(tiles, RoundedUp(fewest_row_parts, owners));
  // One tile more for a thread costs more than a short tile for each.
  if (tiling.row_parts == owners && tiles >= 4 * owners) tiling.row_unit = 2;
  tiling.column_parts = std::min(panels, PiecesOf(wanted, tiling.row_parts));
  return tiling;
}

// A thread copies a part of the rows once for all the columns that it goes on to take.
void Product::TileCopies(Tiling& tiling, int64_t wanted, int64_t depth, bool copies_rows) const {
  const int64_t tiles = PiecesOf(tiling.rows, tile_rows_);
  const int64_t sharers = PiecesOf(tiling.threads, tiling.batch);
  const int64_t read_floats = std::max<int64_t>(rounds() ? PairsIn(depth) : std::min(depth, longest_pass_), 1);
  int64_t parts = PiecesOf(tiling.rows * read_floats, CachedFloats());
  if (tiling.keeps_rows && PackedFloats(depth, tiling.columns) <= CachedFloats()) {
    parts = std::max(wanted, PiecesOf(tiling.rows * depth, CachedFloats() / 8));
  }
  // Tile registers outrun the fetching of B, so in bfloat16 threads divide that wherever it is the larger.
  int64_t owners = rounds() ? 1 : RowOwners(tiling.rows, sharers);
  if (tiling.keeps_rows || parts > sharers) owners = sharers;
  if (terms_ == Terms::kBalanced) {
    // A thread's copy is of whole rows, and pays only if the thread takes enough columns.
    parts = std::max(parts, PiecesOf(tiling.rows * depth, 4 * CachedFloats()));
    while (owners < sharers && (sharers % owners != 0 || tiling.columns * owners < kLeastBalancedExtent * sharers))
      ++owners;
  }
  tiling.row_parts = std::min(tiles, RoundedUp(parts, owners));
  tiling.column_parts = std::min(PiecesOf(tiling.columns, width_), PiecesOf(wanted, tiling.row_parts));
  tiling.keeps_rows = true;
  const int64_t most_rows = ShareOf(tiling.rows, 0, tiling.row_parts, tile_rows_).size();
  tiling.scratch_floats = ScratchFloats(most_rows, depth) + (copies_rows ? most_rows * depth : 0);
}

ProductBlock Product::BlockOf(const Tiling& tiling, int64_t task, const ScratchPool& pool, uint32_t worker) const {
  const int64_t parts = tiling.row_parts * tiling.column_parts;
  const int64_t part = task % parts;
  const int64_t row_part = tiling.keeps_rows ? part / tiling.column_parts : part % tiling.row_parts;
  const int64_t column_part = tiling.keeps_rows ? part % tiling.column_parts : part / tiling.row_parts;
  const int64_t unit = tiling.single_row ? kRowStreams * width_ : width_;
  ProductBlock block{.index = task / parts,
                     .rows = ShareOf(tiling.rows, row_part, tiling.row_parts, tiling.row_unit),
                     .columns = ShareOf(tiling.columns, column_part, tiling.column_parts, unit),
                     .is_single_row = tiling.single_row};
  if (tiling.scratch_floats == 0) return block;
  const int64_t contents = task / tiling.column_parts;
  block.scratch = pool.Of(worker);
  block.rows_are_new = pool.Replace(worker, contents) != contents;
  return block;
}

}  // namespace upflow::cpu
