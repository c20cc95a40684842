#include "backends/cpu/tuned/product.h"

#include <algorithm>

namespace upflow::cpu {
namespace {

// Longer sums are made in several passes, so that two panels of B and a block of A fit in L2 together.
constexpr int64_t kLongestPass = 768;
constexpr int64_t kShortPass = 96;
// Cores seldom run at one speed, and all wait for the last task, so tasks are short.
constexpr int64_t kTasksPerThread = 16;
constexpr double kLeastTaskWork = 250e3;  // Multiply-adds.

int64_t EvenPiece(int64_t total, int64_t most) {
  return total <= most ? total : PiecesOf(total, PiecesOf(total, most));
}

template <class Element>
void PackPanels(const UnpackedMatrix& b, int64_t width, Element* packed) {
  constexpr int64_t kRowsAtOnce = 16;  // So that both sides are walked a cache line at a time.
  const int64_t panel_floats = b.taps * b.depth * width;
  for (int64_t first_k = 0; first_k < b.depth; first_k += kRowsAtOnce) {
    const int64_t rows = std::min(kRowsAtOnce, b.depth - first_k);
    for (int64_t first_column = 0; first_column < b.columns; first_column += width) {
      const int64_t columns = std::min(width, b.columns - first_column);
      for (int64_t tap = 0; tap < b.taps; ++tap) {
        const Element* from =
            static_cast<const Element*>(b.data) + tap + first_k * b.depth_stride + first_column * b.column_stride;
        Element* to = packed + first_column / width * panel_floats + (tap * b.depth + first_k) * width;
        if (columns < width) std::fill_n(to, rows * width, 0);
        if (b.column_stride == 1) {
          for (int64_t k = 0; k < rows; ++k) std::copy_n(from + k * b.depth_stride, columns, to + k * width);
          continue;
        }
        for (int64_t column = 0; column < columns; ++column) {
          for (int64_t k = 0; k < rows; ++k)
            to[k * width + column] = from[k * b.depth_stride + column * b.column_stride];
        }
      }
    }
  }
}

}  // namespace

Interval ShareOf(int64_t total, int64_t index, int64_t parts, int64_t unit) {
  const int64_t units = PiecesOf(total, unit);
  const auto cut = [&](int64_t part) { return std::min(PiecesOf(units * part, parts) * unit, total); };
  return {cut(index), cut(index + 1)};
}

int64_t ThreadsFor(const kit::Host& host, double work) {
  constexpr double kFewMicroseconds = 200e3;
  return work < kFewMicroseconds ? 1 : host.thread_count();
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
    : width_(vectors * codegen.target().float_lanes()),
      tile_rows_(TileRows(codegen.target(), vectors)),
      element_size_(SizeOf(b)),
      rows_(rows),
      longest_pass_(kLongestPass) {
  if (rows != Rows::kMany) single_row_ = codegen.Code(MatrixRowCode{vectors, activation, b});
  if (rows == Rows::kOne) return;
  partial_sums_ = codegen.Code(MatrixCode{vectors, Activation::kClamp, b});
  final_sums_ = activation == Activation::kClamp ? partial_sums_ : codegen.Code(MatrixCode{vectors, activation, b});
}

void Product::ShortenPasses() { longest_pass_ = kShortPass; }

void Product::Pack(const UnpackedMatrix& b, float* packed) const {
  if (element_size_ == sizeof(float)) return PackPanels(b, width_, packed);
  PackPanels(b, width_, reinterpret_cast<uint16_t*>(packed));
}

MatrixArguments Product::ColumnsOf(const MatrixArguments& whole, Interval columns) const {
  MatrixArguments part = whole;
  part.b += PackedFloats(whole.taps * whole.depth, columns.begin);
  part.panel_stride = whole.taps * whole.depth * width_;
  part.columns = columns.size();
  part.epilogue = whole.epilogue.From(0, columns.begin);
  return part;
}

void Product::Run(const MatrixArguments& whole, Interval rows, Interval columns) const {
  if (rows.size() <= 0 || columns.size() <= 0) return;
  const int64_t total_depth = whole.taps * whole.depth;
  const int64_t tiles = PiecesOf(rows.size(), tile_rows_);
  MatrixArguments pass = ColumnsOf(whole, columns);
  pass.prefetch_step = PiecesOf(width_ * element_size_, tiles);
  const float* panels = pass.b;
  const float* following_panel = panels + PackedFloats(total_depth, columns.size());
  if (total_depth <= longest_pass_) {
    pass.after_last_panel = following_panel;
    return final_sums_(&pass, rows.begin, rows.end);
  }

  const int64_t depth_per_pass = EvenPiece(whole.depth, longest_pass_);
  const int64_t taps_per_pass = EvenPiece(whole.taps, std::max<int64_t>(longest_pass_ / whole.depth, 1));
  for (int64_t done = 0; done < total_depth;) {
    const int64_t tap = done / whole.depth;
    const int64_t k = done % whole.depth;
    pass.a = whole.a + k * whole.a_step;
    pass.tap_offsets = whole.tap_offsets + tap;
    pass.taps = std::min(taps_per_pass, whole.taps - tap);
    pass.depth = std::min(depth_per_pass, whole.depth - k);
    pass.b = panels + PackedFloats(done, width_);
    const bool first = done == 0;
    done += pass.taps * pass.depth;
    const bool last = done == total_depth;
    pass.after_last_panel = last ? following_panel : panels + PackedFloats(done, width_);
    RunPass(pass, rows, first, last);
    if (!last && kit::ShouldStop()) return;
  }
}

void Product::RunPass(MatrixArguments pass, Interval rows, bool first, bool last) const {
  EpilogueArguments& epilogue = pass.epilogue;
  if (!first) {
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

Tiling Product::Tile(const kit::Host& host, int64_t batch, int64_t rows, int64_t depth, int64_t columns) const {
  // A few rows take as long as a whole tile, since the time goes into fetching B.
  const double work = double(batch) * std::max(rows, tile_rows_) * depth * columns;
  const int64_t threads = ThreadsFor(host, work);
  // All threads read the whole of one operand, so let that be the smaller.
  Tiling tiling{.threads = threads,
                .batch = batch,
                .rows = rows,
                .threads_own_rows = rows > columns,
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
    return tiling;
  }
  const int64_t pass_depth = std::clamp<int64_t>(EvenPiece(depth, longest_pass_), 1, longest_pass_);
  const int64_t fewest_row_parts = PiecesOf(rows * pass_depth, kCachedFloats);
  if (!tiling.threads_own_rows) {
    tiling.column_parts = std::min(panels, wanted);
    // A thread takes the row parts of one panel in turn, which is free if the panel stays cached, and they are tall
    // enough to hide the fetching of the next.
    constexpr int64_t kLeastTiles = 4;
    const int64_t free_parts = depth * width_ <= kCachedFloats ? std::min(wanted / panels, tiles / kLeastTiles) : 0;
    const int64_t parts = std::max(fewest_row_parts, free_parts);
    const bool uneven = panels < 4 * sharers && panels * parts % sharers != 0;
    tiling.row_parts = std::min(tiles, uneven ? RoundedUp(parts, sharers) : parts);
    return tiling;
  }
  // If B stays cached, short blocks of rows cost nothing, and finish each line of the result while it is near.
  const bool b_stays_cached = PackedFloats(depth, columns) <= kCachedFloats;
  const int64_t short_blocks = std::max(wanted, PiecesOf(rows * (pass_depth + columns), kCachedFloats / 4));
  tiling.row_parts = std::min(tiles, RoundedUp(b_stays_cached ? short_blocks : fewest_row_parts, sharers));
  tiling.column_parts = std::min(panels, PiecesOf(wanted, tiling.row_parts));
  return tiling;
}

void Product::RunPart(const MatrixArguments& whole, const Tiling& tiling, int64_t part) const {
  if (tiling.single_row) {
    const Interval columns = ShareOf(whole.columns, part, tiling.column_parts, kRowStreams * width_);
    const MatrixArguments own = ColumnsOf(whole, columns);
    return single_row_(&own, 0, 1);
  }
  const int64_t row_part = tiling.threads_own_rows ? part / tiling.column_parts : part % tiling.row_parts;
  const int64_t column_part = tiling.threads_own_rows ? part % tiling.column_parts : part / tiling.row_parts;
  Run(whole, ShareOf(tiling.rows, row_part, tiling.row_parts, tile_rows_),
      ShareOf(whole.columns, column_part, tiling.column_parts, width_));
}

}  // namespace upflow::cpu
