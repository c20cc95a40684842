#pragma once

#include "upflow/upflow.hpp"

namespace upflow::cli {

// A tensor or a sequence with elements of `dtype`. Floats may round; any other change of a value is refused.
uf::Tensor Converted(const uf::Tensor& value, int32_t dtype);

}  // namespace upflow::cli
