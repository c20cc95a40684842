#pragma once

// What the matrix micro-kernels share: the loops over panels and tiles, and the way of a tile's sums to the result.

#include <functional>
#include <span>
#include <vector>

#include "backends/cpu/compiler/builder.h"
#include "backends/cpu/compiler/tuned/epilogue_writer.h"
#include "backends/cpu/compiler/tuned/matrix.h"

namespace upflow::cpu {

// Sums are kept in registers, by one loop for each height of tile. To keep the code small and quick to compile, tiles
// share one epilogue, a loop over a copy of the sums on the stack. Only where that copy would be a large part of the
// work, for a whole tile that is merely clamped, does the epilogue start from the registers.
class PanelWalk {
 protected:
  PanelWalk(Builder& b, const MatrixCode& code);

  // `height` chooses the rows of the tile at `first_row_`. `sum` ends with Finish().
  void ForEachTile(const std::function<Value()>& height, const std::function<void(const Value& rows)>& sum);
  // `sums` has the vectors of each row in turn. Calls `add` for all the terms, or for each run of them.
  void AddInRuns(std::span<const Variable> sums, const Value& terms,
                 const std::function<void(const Value& terms)>& add);
  void Finish(int rows, std::span<const Variable> sums);
  void PrefetchResultRow(const Value& row) const;
  // Fetches this many bytes of the next panel, and moves on by so many of `prefetch_step`.
  void PrefetchNextPanel(int bytes, int steps) const;

  Builder& b_;
  int lanes_;
  MatrixCode code_;
  int vectors_;
  int width_;
  int tile_rows_;
  // Where the loops stand.
  Value panel_index_;
  Pointer panel_;
  Value first_row_;

 private:
  void FinishFromStack(const Value& rows);

  Pointer sums_;
  EpilogueWriter epilogue_;
  Cursor prefetched_;
  Variable rows_on_stack_;
  Value columns_left_;
  EpilogueWriter::Columns operands_;
};

}  // namespace upflow::cpu
