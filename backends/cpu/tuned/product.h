#pragma once

// The host's side of the matrix micro-kernel: packing, blocking for the cache, and dividing among threads.

#include <cstdint>

#include "backends/cpu/compiler/tuned/matrix.h"
#include "backends/cpu/family.h"

namespace upflow::cpu {

// What a kernel may count on keeping in a core's L2 cache while other data streams through it.
inline constexpr int64_t kCachedFloats = 96 << 10;
inline constexpr int64_t kLineFloats = 16;

constexpr int64_t PiecesOf(int64_t total, int64_t piece) { return (total + piece - 1) / piece; }
constexpr int64_t RoundedUp(int64_t total, int64_t piece) { return PiecesOf(total, piece) * piece; }

struct Interval {
  int64_t begin;
  int64_t end;
  int64_t size() const { return end - begin; }
};

// Part `index` of `parts` nearly equal ones of [0, total), cut at multiples of `unit`.
Interval ShareOf(int64_t total, int64_t index, int64_t parts, int64_t unit = 1);

// How many threads are worth waking for this many multiply-adds: all, or one.
int64_t ThreadsFor(const kit::Host& host, double work);

// Calls body(task, worker) for each task. With one thread, that is the caller's, as worker 0. Tasks are
// where a kernel can be stopped, so one that may take long asks kit::ShouldStop() itself.
void ForEachTask(const kit::Host& host, int64_t threads, int64_t tasks, const auto& body) {
  if (threads > 1 && tasks > 1) return host.ParallelFor(tasks, body);
  for (int64_t task = 0; task < tasks && (task == 0 || !kit::ShouldStop()); ++task) body(task, 0);
}

// B before it is packed: element [tap * depth + k, column] is data[tap + k * depth_stride + column * column_stride].
struct UnpackedMatrix {
  const void* data;
  int64_t taps = 1;
  int64_t depth;
  int64_t depth_stride;
  int64_t columns;
  int64_t column_stride;
};

// A batch of products of one size, cut into tasks. The cuts do not change the order of any sum.
struct Tiling {
  int64_t threads;
  int64_t batch;
  int64_t rows;
  int64_t row_parts;
  int64_t column_parts;
  bool threads_own_rows;  // Else they own columns.
  bool single_row;
};

class Product {
 public:
  // The number of rows that A will have. It decides which code is compiled.
  enum class Rows : uint8_t { kMany, kOne, kAny };

  // The width of panel, in vectors, that wastes least on this many columns.
  static int VectorsFor(const Target& target, int64_t columns);
  static Rows RowsFor(const Dim& rows);
  // A product that may have one row must have one tap.
  Product(Codegen& codegen, int vectors, Activation activation, Rows rows = Rows::kMany, Scalar b = Scalar::kF32);

  // Rounding errors grow with the root of a pass's length. Speech models amplify them a hundredfold, so convolutions
  // along one axis give up a little speed for shorter passes.
  void ShortenPasses();

  int64_t width() const { return width_; }
  int64_t tile_rows() const { return tile_rows_; }
  int64_t element_size() const { return element_size_; }
  // The room that B takes, whatever its elements are.
  int64_t PackedFloats(int64_t depth, int64_t columns) const {
    return depth * RoundedUp(columns, width_) * element_size_ / 4;
  }
  void Pack(const UnpackedMatrix& b, float* packed) const;

  // Computes a block of the result on this thread. `columns` starts at a panel. Of `whole`, the members that concern
  // panels and prefetching need not be set.
  void Run(const MatrixArguments& whole, Interval rows, Interval columns) const;
  void Run(const MatrixArguments& whole, Interval rows) const { Run(whole, rows, {0, whole.columns}); }
  // One part of a long sum. The first adds the bias and the addend, each later one adds to the result, and the last
  // activates it.
  void RunPass(MatrixArguments pass, Interval rows, bool first, bool last) const;

  Tiling Tile(const kit::Host& host, int64_t batch, int64_t rows, int64_t depth, int64_t columns) const;
  // `arguments_of(index)` gives the MatrixArguments of one product of the batch.
  void Run(const kit::Host& host, const Tiling& tiling, const auto& arguments_of) const {
    const int64_t parts = tiling.row_parts * tiling.column_parts;
    ForEachTask(host, tiling.threads, tiling.batch * parts,
                [&](int64_t task, uint32_t) { RunPart(arguments_of(task / parts), tiling, task % parts); });
  }

 private:
  MatrixArguments ColumnsOf(const MatrixArguments& whole, Interval columns) const;
  void RunPart(const MatrixArguments& whole, const Tiling& tiling, int64_t part) const;

  int64_t width_;
  int64_t tile_rows_;
  int64_t element_size_;  // Of B.
  Rows rows_;
  int64_t longest_pass_;
  EntryPoint partial_sums_ = nullptr;
  EntryPoint final_sums_ = nullptr;  // With the activation.
  EntryPoint single_row_ = nullptr;
};

}  // namespace upflow::cpu
