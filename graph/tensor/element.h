#pragma once

// Reads and writes single numbers of any real type through double or int64_t.

#include <cstdint>

#include "graph/tensor/dtype.h"

namespace upflow {

double LoadDouble(DType dtype, const void* data, int64_t index);
// Floats round to nearest even. Types without an infinity, and float8 E5M2, saturate if asked to, as ONNX's Cast does.
// Integers truncate towards zero and then wrap; NaN becomes 0, and what int64 or uint64 cannot hold their nearest
// limit.
void StoreDouble(DType dtype, void* data, int64_t index, double value, bool saturate = true);

// Exact for every integer type; uint64 comes back as its bit pattern. Floats truncate.
int64_t LoadInt(DType dtype, const void* data, int64_t index);
// Integers wrap.
void StoreInt(DType dtype, void* data, int64_t index, int64_t value);

}  // namespace upflow
