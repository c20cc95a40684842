#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "graph/tensor/layout.h"

namespace upflow::cpu {

// Where the elements of a tensor lie in one of a Schedule's buffers: at `origin` plus each index times its stride.
struct View {
  static constexpr int32_t kNoBuffer = -1;

  int32_t buffer = kNoBuffer;
  int64_t origin = 0;
  Extents dims;
  Extents strides;

  static View Dense(int32_t buffer, Extents dims, Layout layout = Layout::kRowMajor);
  // For a formula's Position(): the same number everywhere, and the index along one axis of `dims`.
  static View Number(int64_t number) { return {.origin = number}; }
  static View Counter(ExtentsView dims, size_t axis);

  size_t rank() const { return dims.size(); }

  View Permuted(ExtentsView order) const;
  View Narrowed(size_t axis, int64_t start, int64_t count, int64_t step = 1) const;
  View Inserted(size_t axis, size_t count = 1) const;  // New axes of extent 1.
  View Removed(size_t axis, size_t count = 1) const;   // What lies at index 0 of them.
  // `axis` becomes two: blocks, and the positions in a block. What does not fill a block is left out.
  View Blocked(size_t axis, int64_t blocks, int64_t block_size) const;
  // The same bytes as a row-major tensor. Only for a view of a whole buffer.
  View Reshaped(Extents new_dims) const { return Dense(buffer, std::move(new_dims)); }
};

// The axes from the outermost in memory to the innermost.
Extents MemoryOrder(size_t rank, Layout layout);

// The axes from `begin` up to `end`.
Extents AxisRange(size_t begin, size_t end);

}  // namespace upflow::cpu
