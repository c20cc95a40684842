#pragma once

// Operators whose indices live on the device. An index out of range is found only when they run.

#include <optional>

#include "backends/ascend/emulator/math/elementwise.h"

namespace upflow::emulator {

Value GatherSlices(const Value& x, int64_t axis, const Value& indices, bool allow_negative);
Value GatherElements(const Value& x, int64_t axis, const Value& indices, bool allow_negative);
Value GatherNd(const Value& x, const Value& indices, bool allow_negative);

// Without `reduction`, an update replaces the element.
Value ScatterElements(const Value& x, int64_t axis, const Value& indices, const Value& updates,
                      std::optional<Binary> reduction);
Value ScatterNd(const Value& x, const Value& indices, const Value& updates);

// [rank, count] or its transpose. The declared shape is the worst case; the evaluated one is exact.
Value NonZero(const Value& x, bool transposed);

}  // namespace upflow::emulator
