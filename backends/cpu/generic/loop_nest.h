#pragma once

#include <span>
#include <vector>

#include "backends/cpu/compiler/generic/parameters.h"
#include "backends/cpu/compiler/generic/tile.h"
#include "backends/cpu/compiler/protocol.h"
#include "backends/cpu/generic/view.h"
#include "backends/kit/backend.h"
#include "graph/base/checked_allocator.h"

namespace upflow::cpu {

// `size` in bytes, rounded up.
constexpr size_t WholeCacheLines(size_t size) { return (size + 63) / 64 * 64; }

// Generated code that takes a Tile, and what it asks of the loops around it.
struct Routine {
  enum class Loops : uint8_t {
    kAnyOrder,
    kInOrder,       // Row-major order, on one thread.
    kFoldsLanes,    // Each column has its own result.
    kFoldsColumns,  // The columns are a folded axis.
    kWholeRows,     // The columns are the last axis, as it is.
    kTransposes,    // The rows should be an axis along which operand 1 is dense.
  };

  EntryPoint code = nullptr;
  Loops loops = Loops::kAnyOrder;
  std::vector<Access> accesses;  // A wrong guess here costs only speed. Missing entries are kAny.
  size_t leader = 0;             // The operand whose order in memory the loops follow.
  int cost = 1;                  // Vector instructions for each element, roughly.
};

// Runs a routine over every index of its operands, which broadcast against each other. It orders and merges their axes
// into as few and as long loops as it can, and shares the work among threads in ways that do not change the result.
class LoopNest {
 public:
  LoopNest(const Routine& routine, std::span<const View> operands, ExtentsView folded_axes, int thread_count);

  // `buffers` is indexed by View::buffer.
  Status Run(kit::Host host, std::span<const void* const> buffers) const;

  struct Loop {
    int64_t extent = 1;
    Offsets strides;
  };

 private:
  void SetFold(std::vector<Loop> loops);
  void Share(const Routine& routine, int64_t work, int thread_count);
  void LimitCalls(const Routine& routine, int64_t work);
  bool CallInParts(Tile tile, int64_t first_row, int64_t end_row) const;
  Fault RunTask(int64_t task, std::span<const void* const> buffers) const;

  EntryPoint code_;
  std::vector<int32_t> buffers_;
  Tile tile_;
  int64_t column_grain_;  // Of tasks that split the columns.
  CheckedVector<Offsets> fold_starts_;
  std::vector<Loop> outer_loops_;  // Around the tiles, innermost first.
  int64_t tile_rows_ = 1;
  int64_t rows_ = 0;  // Of all tiles together.
  int64_t tasks_ = 1;
  bool tasks_split_columns_ = false;
  int64_t rows_per_call_ = 0;  // Unless all the work is short.
  int64_t columns_per_call_ = INT64_MAX;
};

}  // namespace upflow::cpu
