#pragma once

#include "backends/cpu/generic/term.h"

namespace upflow::cpu {

// The element of type `to` for `quotient`, a number that has been divided by its scale. `zero_point` has its type.
Term Quantized(const Term& quotient, const Term& zero_point, DType to, bool saturate = true);

}  // namespace upflow::cpu
