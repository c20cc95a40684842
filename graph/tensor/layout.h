#pragma once

#include <cstddef>
#include <cstdint>
#include <string_view>

#include "graph/base/status.h"
#include "graph/tensor/tensor.h"

namespace upflow {

// How elements lie in memory; backend.h has the formulas. Extents always stay in ONNX's order.
enum class Layout : uint8_t { kRowMajor = 0, kNhwc = 1, kNc1hwc0 = 2, kFractalNz = 3, kFractalZ = 4 };

Result<Layout> LayoutFromNumber(int64_t number);
std::string_view ToString(Layout layout);

// The extents of the storage, padding included. Refuses a rank that the layout does not have.
Result<Extents> StoredExtents(Layout layout, DType dtype, ExtentsView dims);
Result<size_t> StoredSize(Layout layout, DType dtype, ExtentsView dims);

// For arguments that StoredSize() has accepted. Padding is written as zero.
void ToLayout(Layout layout, DType dtype, ExtentsView dims, const void* row_major, void* stored);
void FromLayout(Layout layout, DType dtype, ExtentsView dims, const void* stored, void* row_major);

}  // namespace upflow
