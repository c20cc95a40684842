#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cpu/compiler/target.h"
#include "backends/cpu/compiler/tuned/block_quantized.h"
#include "graph/ops/quantized/block_matmul.h"

namespace upflow::cpu {

// How the weights, scales and zero points of a product are cut into panels. An operand is told by its type: only the
// weights are uint8.
class BlockPacking {
 public:
  BlockPacking(const Target& target, const ops::BlockQuantizedMatMul& op, bool has_zero_points);

  const BlockFormat& format() const { return format_; }
  int64_t width() const { return width_; }
  int64_t blocks() const { return blocks_; }

  // Whole cache lines.
  int64_t PackedBytes(DType dtype, int64_t columns) const;
  void Pack(DType dtype, int64_t columns, const void* source, std::byte* packed) const;
  BlockPanels From(const BlockPanels& whole, int64_t panel) const;

 private:
  int64_t ColumnBytes(DType dtype) const;

  BlockFormat format_;
  int64_t width_;
  int64_t blocks_;
};

}  // namespace upflow::cpu
