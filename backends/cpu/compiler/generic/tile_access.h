#pragma once

// How generators read a Tile.

#include <cstddef>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/generic/tile.h"

namespace upflow::cpu {

// `member` is the offsetof() an Offsets in Tile.
inline Value OffsetOf(Builder& b, size_t member, int operand) { return b.Argument(member + operand * sizeof(int64_t)); }

struct TileOperand {
  TileOperand(Builder& b, int index, Scalar element)
      : data(b.PointerArgument(offsetof(Tile, data) + index * sizeof(void*), element)),
        origin(OffsetOf(b, offsetof(Tile, origin), index)),
        row_stride(OffsetOf(b, offsetof(Tile, row_stride), index)),
        column_stride(OffsetOf(b, offsetof(Tile, column_stride), index)) {}

  Pointer Row(const Value& row) const { return data + (origin + row * row_stride); }

  Pointer data;
  Value origin;
  Value row_stride;
  Value column_stride;
};

}  // namespace upflow::cpu
