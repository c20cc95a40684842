#pragma once

// Ways to move elements that several families share.

#include "backends/cpu/generic/lowering.h"

namespace upflow::cpu {

// Copies a view, which may broadcast, into another.
class Copier {
 public:
  // `may_transpose` asks for more code, which is fast where the two views are dense along different axes.
  Copier(LoweringContext& context, DType dtype, bool may_transpose = false);
  void Add(Schedule& schedule, const View& from, const View& to) const;
  DType dtype() const { return dtype_; }

 private:
  DType dtype_;
  Routine plain_;
  std::optional<Routine> transposing_;
};

// Whether the node's first output lies in another layout than one of its inputs of the same rank.
bool MixesLayouts(const LoweringContext& context);

// The operands are int64 offsets, the data that they are added to, and the result.
// `per_column` says whether the offsets vary along the result's innermost axis.
Routine FetchRoutine(LoweringContext& context, DType dtype, bool per_column);

// The axis with the shortest steps, among those that are longer than 1; rank() if there is none.
size_t InnermostAxis(const View& view);

}  // namespace upflow::cpu
