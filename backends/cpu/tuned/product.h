#pragma once

// The host's side of the matrix micro-kernel: packing, blocking for the cache, and dividing among threads.

#include <cstdint>
#include <utility>

#include "backends/cpu/compiler/tuned/matrix.h"
#include "backends/cpu/family.h"
#include "backends/cpu/tuned/balanced_weights.h"

namespace upflow::cpu {

// What a kernel may count on keeping in a core's L2 cache while other data streams through it. It differs between
// machines that share a cache folder, so it may decide the blocks of a launch, but no code, packing or order of a sum.
int64_t CachedFloats();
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

// How many threads are worth waking for this many multiply-adds.
int64_t ThreadsFor(const kit::Host& host, double work);

// Calls body(task, worker) for each task, with `worker` below `threads`. The caller is worker 0. Tasks are
// where a kernel can be stopped, so one that may take long asks kit::ShouldStop() itself.
void ForEachTask(const kit::Host& host, int64_t threads, int64_t tasks, const auto& body) {
  if (threads > 1 && tasks > 1) return host.ParallelFor(tasks, body, threads);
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

// The weights [filters, channels, taps] of a convolution.
inline UnpackedMatrix FiltersAsMatrix(const float* weights, int64_t filters, int64_t channels, int64_t taps) {
  return {weights, taps, channels, /*depth_stride=*/taps, filters, /*column_stride=*/channels * taps};
}

// Divides a workspace among the threads of one loop, and remembers what each has left in its part.
class ScratchPool {
 public:
  static int64_t Floats(int64_t threads, int64_t each) {
    return threads * (kLineFloats + RoundedUp(each, kLineFloats));
  }
  ScratchPool(float* workspace, int64_t threads, int64_t each) : workspace_(workspace), stride_(Floats(1, each)) {
    for (int64_t worker = 0; worker < threads; ++worker) Label(worker) = -1;
  }

  float* Of(uint32_t worker) const { return workspace_ + worker * stride_ + kLineFloats; }
  // Notes a number for what the part is about to hold, and gives the one before, which is -1 at first.
  int64_t Replace(uint32_t worker, int64_t contents) const { return std::exchange(Label(worker), contents); }

 private:
  int64_t& Label(uint32_t worker) const { return *reinterpret_cast<int64_t*>(workspace_ + worker * stride_); }

  float* workspace_;
  int64_t stride_;
};

// A batch of products of one size, cut into tasks. The cuts do not change the order of any sum.
struct Tiling {
  int64_t threads;
  int64_t batch;
  int64_t rows;
  int64_t columns;
  int64_t row_parts;
  int64_t column_parts;
  int64_t row_unit;  // The parts are cut at multiples of this.
  bool keeps_rows;   // From one task to the next; else the columns.
  bool single_row;
  int64_t scratch_floats;  // Of each thread, for its copies of A.

  int64_t workspace_floats() const { return scratch_floats == 0 ? 0 : ScratchPool::Floats(threads, scratch_floats); }
};

// One task of a Tiling.
struct ProductBlock {
  int64_t index = 0;  // In the batch.
  Interval rows;
  Interval columns;
  float* scratch = nullptr;
  bool rows_are_new = true;  // Else the scratch is as this thread left it, for the same rows.
  bool is_single_row = false;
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
  Product(Codegen& codegen, MatrixCode code, Rows rows = Rows::kMany);

  struct Weights {
    int64_t depth;
    int64_t columns;
    Activation activation;
    Rows rows = Rows::kMany;
    Scalar element = Scalar::kF32;
    bool has_runs = false;
    bool may_balance = true;  // Not if B is packed often, or a tap ends within a step.
  };
  static bool Balances(const Target& target, const Weights& b);
  // For a B that is packed once. Only such a product has other than plain terms, and then needs scratch memory.
  static Product ForWeights(Codegen& codegen, const Weights& weights);

  int64_t width() const { return width_; }
  int64_t tile_rows() const { return tile_rows_; }
  int64_t element_size() const { return element_size_; }  // Of B before it is packed.
  // The room that B takes, whatever its elements are.
  int64_t PackedFloats(int64_t depth, int64_t columns) const {
    return terms_ == Terms::kBalanced ? BalancedLayoutOf(depth, columns).floats() : PanelOffset(depth, columns);
  }
  // Within that, the floats before the first panel that starts at this column or after it.
  int64_t PanelOffset(int64_t depth, int64_t column) const {
    return PanelFloats(rounds() ? PairsIn(depth) : depth) * PiecesOf(column, width_);
  }
  void Pack(const UnpackedMatrix& b, float* packed) const;

  // A product of pairs or balanced terms reads a copy of A. For a plain one, the copy takes no room and no time.
  int64_t ScratchFloats(int64_t rows, int64_t depth) const;
  void Copy(const MatrixArguments& whole, Interval rows, float* scratch) const;

  // These compute a block of the result on this thread. Its columns start at a panel. Of `whole`, the members that
  // concern panels and prefetching need not be set.
  void Run(const MatrixArguments& whole, Interval rows, Interval columns, const float* copy = nullptr) const;
  void Run(const MatrixArguments& whole, Interval rows) const { Run(whole, rows, {0, whole.columns}); }
  void RunBlock(const MatrixArguments& whole, const ProductBlock& block) const;
  // One part of a long sum. The first adds the bias and the addend, each later one adds to the result, and the last
  // activates it.
  void RunPass(MatrixArguments pass, Interval rows, bool first, bool last) const;

  // With `copies_rows`, a block's scratch has room for its rows of A, after its ScratchFloats().
  Tiling Tile(const kit::Host& host, int64_t batch, int64_t rows, int64_t depth, int64_t columns,
              bool copies_rows = false) const;
  void ForEachBlock(const kit::Host& host, const Tiling& tiling, float* workspace, const auto& body) const {
    const ScratchPool pool(workspace, tiling.scratch_floats == 0 ? 0 : tiling.threads, tiling.scratch_floats);
    ForEachTask(host, tiling.threads, tiling.batch * tiling.row_parts * tiling.column_parts,
                [&](int64_t task, uint32_t worker) { body(BlockOf(tiling, task, pool, worker)); });
  }
  // `arguments_of(index)` gives the MatrixArguments of one product of the batch.
  void Run(const kit::Host& host, const Tiling& tiling, const auto& arguments_of, float* workspace = nullptr) const {
    ForEachBlock(host, tiling, workspace,
                 [&](const ProductBlock& block) { RunBlock(arguments_of(block.index), block); });
  }

 private:
  bool copies() const { return terms_ != Terms::kPlain; }
  bool rounds() const { return terms_ == Terms::kPairs; }
  int64_t step_terms() const { return terms_ == Terms::kBalanced ? kBalancedTerms : 1; }
  BalancedLayout BalancedLayoutOf(int64_t depth, int64_t columns) const { return {depth, PiecesOf(columns, width_)}; }
  int64_t PairsIn(int64_t depth) const { return RoundedUp(PiecesOf(depth, 2), pair_unit_); }
  int64_t CopyStride(int64_t depth) const;
  MatrixArguments OfCopy(const MatrixArguments& whole, int64_t first_row, const float* copy) const;
  MatrixArguments ColumnsOf(const MatrixArguments& whole, Interval columns) const;
  void RunPasses(const MatrixArguments& whole, Interval rows, Interval columns) const;
  void TileCopies(Tiling& tiling, int64_t wanted, int64_t depth, bool copies_rows) const;
  ProductBlock BlockOf(const Tiling& tiling, int64_t task, const ScratchPool& pool, uint32_t worker) const;
  // For a depth as the kernel counts it, which may be in pairs.
  int64_t PanelFloats(int64_t depth) const { return depth * width_ * (rounds() ? 4 : element_size_) / 4; }

  int64_t width_;
  int64_t tile_rows_;
  int64_t element_size_;
  Rows rows_;
  int64_t longest_pass_;
  Terms terms_;
  int64_t pair_unit_ = 1;  // In bfloat16, a sum has a multiple of this many pairs.
  EntryPoint copy_ = nullptr;
  EntryPoint partial_sums_ = nullptr;
  EntryPoint final_sums_ = nullptr;  // With the activation.
  EntryPoint single_row_ = nullptr;
};

}  // namespace upflow::cpu
