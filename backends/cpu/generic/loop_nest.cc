#include "backends/cpu/generic/loop_nest.h"

#include <algorithm>
#include <mutex>

#include "backends/cpu/compiler/generic/library.h"

namespace upflow::cpu {
namespace {

using Loop = LoopNest::Loop;
using enum Routine::Loops;

// Elements times a routine's cost. Less than a few microseconds is not worth waking another core for.
constexpr int64_t kWorkPerTask = 100'000;
// Tens of milliseconds: a kernel can be stopped only between calls of its code.
constexpr int64_t kMostWorkPerCall = int64_t{1} << 26;
constexpr int kTasksPerThread = 4;
constexpr int64_t kColumnGrain = 16;  // A cache line of floats.

void AddScaled(Offsets& sum, const Offsets& strides, int64_t count) {
  for (int i = 0; i < kMaxOperands; ++i) sum.of[i] += strides.of[i] * count;
}

// One for each axis, with the operands aligned at their last.
std::vector<Loop> LoopsOver(std::span<const View> operands) {
  std::vector<Loop> loops;
  for (size_t i = 0; i < operands.size(); ++i) {
    const View& view = operands[i];
    if (view.rank() > loops.size()) loops.insert(loops.begin(), view.rank() - loops.size(), Loop());
    for (size_t axis = 0; axis < view.rank(); ++axis) {
      if (view.dims[axis] == 1) continue;
      Loop& loop = loops[loops.size() - view.rank() + axis];
      loop.extent = view.dims[axis];
      loop.strides.of[i] = view.strides[axis];
    }
  }
  return loops;
}

int64_t Iterations(std::span<const Loop> loops) {
  int64_t count = 1;
  for (const Loop& loop : loops) count *= loop.extent;
  return count;
}

// Follows the memory of one operand. Loops that do not move through it go outside, and ties keep their order.
void Order(std::vector<Loop>& loops, size_t operand) {
  const auto step = [&](const Loop& loop) { return static_cast<uint64_t>(std::abs(loop.strides.of[operand])) - 1; };
  const auto is_outside = [&](const Loop& a, const Loop& b) { return step(a) > step(b); };
  for (auto next = loops.begin(); next != loops.end(); ++next) {
    std::rotate(std::upper_bound(loops.begin(), next, *next, is_outside), next, next + 1);
  }
}

bool Continues(const Loop& outer, const Loop& inner) {
  return std::equal(outer.strides.of, outer.strides.of + kMaxOperands, inner.strides.of,
                    [&](int64_t wide, int64_t narrow) { return wide == narrow * inner.extent; });
}

void Merge(std::vector<Loop>& loops) {
  std::vector<Loop> merged;
  for (const Loop& loop : loops) {
    if (loop.extent == 1) continue;
    if (!merged.empty() && Continues(merged.back(), loop)) {
      merged.back() = {merged.back().extent * loop.extent, loop.strides};
    } else {
      merged.push_back(loop);
    }
  }
  loops = std::move(merged);
}

Loop TakeInnermost(std::vector<Loop>& loops) {
  if (loops.empty()) return {};
  const Loop loop = loops.back();
  loops.pop_back();
  return loop;
}

// Any access suits a single column, so that is the way out if the innermost loop is not as the code assumes.
Loop TakeColumns(std::vector<Loop>& loops, std::span<const Access> accesses) {
  for (size_t i = 0; i < accesses.size() && !loops.empty(); ++i) {
    if (accesses[i] != Access::kAny && loops.back().strides.of[i] != (accesses[i] == Access::kDense ? 1 : 0)) return {};
  }
  return TakeInnermost(loops);
}

bool HasIndependentColumns(const Routine& routine) {
  return routine.loops != kFoldsColumns && routine.loops != kWholeRows;
}

Status ErrorOf(const Fault& fault) {
  if (fault.kind == Fault::kNone) return Ok();
  if (fault.kind == Fault::kDivisionByZero) return InvalidArgument("integer division by zero: a divisor is 0");
  if (fault.extent == 0) return OutOfRange("an index is {}, but the axis that it selects from is empty", fault.index);
  return OutOfRange("an index is {}, but the axis that it selects from accepts {} to {}", fault.index, -fault.extent,
                    fault.extent - 1);
}

}  // namespace

LoopNest::LoopNest(const Routine& routine, std::span<const View> operands, ExtentsView folded_axes, int thread_count)
    : code_(routine.code), tile_{.library = kLibrary}, column_grain_(kColumnGrain) {
  for (const View& view : operands) {
    tile_.origin.of[buffers_.size()] = view.origin;
    buffers_.push_back(view.buffer);
  }
  const std::vector<Loop> all = LoopsOver(operands);
  std::vector<Loop> kept;
  std::vector<Loop> folded;
  for (int64_t axis = 0; axis < std::ssize(all); ++axis) {
    (std::count(folded_axes.begin(), folded_axes.end(), axis) != 0 ? folded : kept).push_back(all[axis]);
  }
  Loop columns = routine.loops == kWholeRows ? TakeInnermost(kept) : Loop();
  if (Iterations(kept) == 0) return;

  if (routine.loops != kInOrder) Order(kept, routine.leader);
  Order(folded, routine.leader);
  Merge(kept);
  Merge(folded);
  if (routine.loops != kWholeRows) {
    columns = TakeColumns(routine.loops == kFoldsColumns ? folded : kept, routine.accesses);
  }
  if (routine.loops == kTransposes) {
    const auto dense = std::find_if(kept.begin(), kept.end(), [](const Loop& loop) { return loop.strides.of[1] == 1; });
    if (dense != kept.end()) std::rotate(dense, dense + 1, kept.end());
  }
  SetFold(std::move(folded));

  rows_ = Iterations(kept);
  const Loop rows = TakeInnermost(kept);
  tile_rows_ = rows.extent;
  tile_.row_stride = rows.strides;
  tile_.columns = columns.extent;
  tile_.column_stride = columns.strides;
  outer_loops_.assign(kept.rbegin(), kept.rend());
  Share(routine, Iterations(all) * routine.cost, thread_count);
  LimitCalls(routine, Iterations(all) * routine.cost);
}

void LoopNest::SetFold(std::vector<Loop> loops) {
  if (Iterations(loops) == 0) return;
  const Loop innermost = TakeInnermost(loops);
  tile_.fold_length = innermost.extent;
  tile_.fold_stride = innermost.strides;
  fold_starts_.resize(Iterations(loops));
  int64_t period = fold_starts_.size();
  for (const Loop& loop : loops) {
    period /= loop.extent;
    for (int64_t i = 0; i < std::ssize(fold_starts_); ++i) {
      AddScaled(fold_starts_[i], loop.strides, i / period % loop.extent);
    }
  }
  tile_.fold_start_count = fold_starts_.size();
}

void LoopNest::Share(const Routine& routine, int64_t work, int thread_count) {
  if (routine.loops == kInOrder || thread_count == 1) return;
  tasks_ = std::clamp<int64_t>(work / kWorkPerTask, 1, thread_count * kTasksPerThread);
  if (tasks_ > thread_count) tasks_ -= tasks_ % thread_count;
  // A fold of each lane goes faster on several vectors at once.
  if (routine.loops == kFoldsLanes && tile_.columns >= 4 * kColumnGrain * thread_count) column_grain_ *= 4;
  const int64_t column_groups = tile_.columns / column_grain_;
  tasks_split_columns_ = HasIndependentColumns(routine) && rows_ < 4 * tasks_ && column_groups > rows_;
  tasks_ = std::min(tasks_, tasks_split_columns_ ? column_groups : rows_);
}

void LoopNest::LimitCalls(const Routine& routine, int64_t work) {
  if (work <= kMostWorkPerCall || routine.loops == kInOrder) return;
  const int64_t calls_per_row = work / rows_ / kMostWorkPerCall;
  rows_per_call_ = std::max<int64_t>(rows_ / (work / kMostWorkPerCall), 1);
  if (calls_per_row > 1 && HasIndependentColumns(routine)) {
    columns_per_call_ = (tile_.columns / calls_per_row / kColumnGrain + 1) * kColumnGrain;
  }
}

// False if the kernel is to stop.
bool LoopNest::CallInParts(Tile tile, int64_t first_row, int64_t end_row) const {
  for (int64_t left = tile.columns; left > 0; left -= tile.columns) {
    tile.columns = std::min(left, columns_per_call_);
    for (int64_t row = first_row; row < end_row; row += rows_per_call_) {
      if (kit::ShouldStop()) return false;
      code_(&tile, row, std::min(row + rows_per_call_, end_row));
    }
    AddScaled(tile.origin, tile.column_stride, tile.columns);
  }
  return true;
}

Fault LoopNest::RunTask(int64_t task, std::span<const void* const> buffers) const {
  Fault fault;
  Tile tile = tile_;
  tile.fault = &fault;
  tile.fold_starts = fold_starts_.data();
  for (size_t i = 0; i < buffers_.size(); ++i) {
    if (buffers_[i] != View::kNoBuffer) tile.data[i] = buffers[buffers_[i]];
  }

  Offsets origin = tile_.origin;
  int64_t row = 0;
  int64_t end = rows_;
  if (tasks_split_columns_) {
    const auto border = [&](int64_t i) {
      return i == tasks_ ? tile_.columns : tile_.columns * i / tasks_ & -column_grain_;
    };
    AddScaled(origin, tile.column_stride, border(task));
    tile.columns = border(task + 1) - border(task);
  } else {
    row = rows_ * task / tasks_;
    end = rows_ * (task + 1) / tasks_;
  }
  while (row < end) {
    tile.origin = origin;
    int64_t outer = row / tile_rows_;
    for (const Loop& loop : outer_loops_) {
      AddScaled(tile.origin, loop.strides, outer % loop.extent);
      outer /= loop.extent;
    }
    const int64_t first = row % tile_rows_;
    const int64_t count = std::min(tile_rows_ - first, end - row);
    if (rows_per_call_ == 0) {
      code_(&tile, first, first + count);
    } else if (!CallInParts(tile, first, first + count)) {
      break;
    }
    row += count;
  }
  return fault;
}

Status LoopNest::Run(kit::Host host, std::span<const void* const> buffers) const {
  if (tasks_ == 1) return ErrorOf(RunTask(0, buffers));
  std::mutex mutex;
  Fault first_fault;
  int64_t first_faulty_task = tasks_;
  host.ParallelFor(tasks_, [&](int64_t task, uint32_t /*worker*/) {
    const Fault fault = RunTask(task, buffers);
    if (fault.kind == Fault::kNone) return;
    const std::lock_guard lock(mutex);
    if (task > first_faulty_task) return;
    first_fault = fault;
    first_faulty_task = task;
  });
  return ErrorOf(first_fault);
}

}  // namespace upflow::cpu
