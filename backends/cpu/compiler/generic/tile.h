#pragma once

// The arguments that all generic kernels share. Each does a rectangle of rows, which are its work items, and columns.
// The backend loops over any further axes, so the same code serves every rank and shape.

#include <cstdint>

namespace upflow::cpu {

inline constexpr int kMaxOperands = 10;

// One number of elements for each operand.
struct Offsets {
  int64_t of[kMaxOperands] = {};
};

// The first thing that went wrong. The code carries on, without touching memory that it should not.
struct Fault {
  enum Kind : int64_t { kNone, kDivisionByZero, kIndexOutOfRange };
  Kind kind = kNone;
  int64_t index = 0;
  int64_t extent = 0;
};

struct LibraryFunction;

struct Tile {
  const void* data[kMaxOperands] = {};
  Offsets origin;
  Offsets row_stride;
  Offsets column_stride;
  int64_t columns = 1;

  // A fold visits `fold_length` elements, `fold_stride` apart, from each of `fold_starts`.
  const Offsets* fold_starts = nullptr;
  int64_t fold_start_count = 0;
  Offsets fold_stride;
  int64_t fold_length = 1;

  Fault* fault = nullptr;
  const LibraryFunction* library = nullptr;
};

}  // namespace upflow::cpu
