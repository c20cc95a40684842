#pragma once

// The ways to multiply by block-quantised weights. The number of rows decides between them.

#include <cstdint>
#include <memory>
#include <vector>

#include "backends/cpu/tuned/block_quantized/packing.h"
#include "backends/cpu/tuned/product.h"

namespace upflow::cpu {

class BlockMethod {
 public:
  struct Needs {
    int64_t prepared_floats = 0;  // For A in the method's own form. With none, it reads A where it lies.
    int64_t scratch_floats = 0;   // For each thread.
    // Of one call of Sum(). Rows are cut at multiples of the unit, and the sums need room for whole units.
    int64_t row_unit = 1;
    int64_t most_rows = 1;
    int64_t most_columns = 1024;
  };

  virtual ~BlockMethod() = default;
  virtual Needs NeedsFor(int64_t rows, int64_t depth) const = 0;
  virtual void Prepare(const BlockRoundingArguments& /*arguments*/, Interval /*rows*/) const {}
  // No sum depends on how the rows and columns are cut.
  virtual void Sum(const BlockProductArguments& arguments, Interval rows) const = 0;
};

class BlockMethods {
 public:
  // Asks only for the code that this many rows may need.
  BlockMethods(Codegen& codegen, const BlockPacking& packing, const Dim& rows);
  const BlockMethod& For(int64_t rows) const;

 private:
  struct Choice {
    int64_t most_rows;
    std::unique_ptr<BlockMethod> method;
  };
  std::vector<Choice> choices_;  // By ascending rows.
};

}  // namespace upflow::cpu
