#include <algorithm>

#include "backends/cpu/compiler/generic/parameters.h"
#include "backends/cpu/compiler/generic/tile_access.h"

namespace upflow::cpu {

void Generate(Builder& b, const Transposition& /*transposition*/) {
  const int side = std::min(Transposition::kBlock, b.target().float_lanes());
  const TileOperand to(b, 0, Scalar::kF32);
  const TileOperand from(b, 1, Scalar::kF32);
  const Value columns = b.Argument(offsetof(Tile, columns));
  const Value has_blocks = (to.column_stride == 1) & (from.row_stride == 1);
  const Value blocks_end = Select(has_blocks & (b.end() - b.begin() >= side), b.end(), b.begin());

  // A block uses only part of each line that it reads, so the next rows follow while those lines are cached.
  constexpr int kBandColumns = 128;
  b.For(0, columns, kBandColumns, [&](const Value& band) {
    b.For(b.begin(), blocks_end, side, [&](const Value& next_row) {
      const Value row = Min(next_row, blocks_end - side);  // The last block may overlap the one before.
      b.ForVectors(band, Min(band + kBandColumns, columns), side, [&](const Value& column, const Value& mask) {
        std::vector<Value> block;
        for (int i = 0; i < side; ++i) {
          const Value source = mask.empty() ? column + i : Min(column + i, columns - 1);
          block.push_back((from.Row(row) + source * from.column_stride).Load(side));
        }
        Transpose(block);
        for (int i = 0; i < side; ++i) (to.Row(row + i) + column).Store(block[i], mask);
      });
    });
  });
  b.For(blocks_end, b.end(), [&](const Value& row) {
    b.For(0, columns, [&](const Value& column) {
      (to.Row(row) + column * to.column_stride).Store((from.Row(row) + column * from.column_stride).Load());
    });
  });
}

}  // namespace upflow::cpu
