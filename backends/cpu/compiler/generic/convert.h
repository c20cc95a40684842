#pragma once

#include "backends/cpu/compiler/value.h"
#include "graph/tensor/dtype.h"

namespace upflow::cpu {

// What holds an element in memory and in registers. For the floats of a byte or less, that is their bits.
Scalar ScalarOf(DType dtype);

// Converts as StoreDouble() and StoreInt() do on the host.
Value ConvertElement(const Value& value, DType from, DType to, bool saturate);

}  // namespace upflow::cpu
