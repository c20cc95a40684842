#pragma once

#include <memory>
#include <vector>

#include "backends/ascend/emulator/math/types.h"

namespace upflow::emulator {

using Dims = std::vector<int64_t>;
using Cells = std::vector<Cell>;

int64_t CountOf(const Dims& dims);
Dims ContiguousStrides(const Dims& dims);
Dims Part(const Dims& dims, int64_t begin, int64_t end);
Dims Join(Dims first, const Dims& second);
std::string Show(const Dims& dims);

// Elements in memory. Strides count elements, and may be zero or negative.
struct View {
  aclDataType storage;
  std::byte* data;
  Dims dims;
  Dims strides;
  std::shared_ptr<Cell[]> owner;  // Null for a caller's memory.

  // Uninitialised cells for values of `type`.
  static View New(aclDataType type, const Dims& dims);

  bool IsContiguous() const;
  // The same elements in the same order, under as few axes as possible.
  View Merged() const;

  // `first` counts in row-major order. Both are quickest on a merged view.
  void Read(int64_t first, int64_t count, Cell* to) const;
  void Write(int64_t first, int64_t count, const Cell* from) const;
  Cells ReadAll() const;
};

}  // namespace upflow::emulator
