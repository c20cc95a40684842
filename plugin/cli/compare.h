#pragma once

#include <string>

#include "upflow/upflow.hpp"

namespace upflow::cli {

// Says how two values differ, or returns "". Types, shapes, integers and text must be equal; floats must be within
// 0.1% (two units in the last place for 16-bit types) plus 1e-5. `scaled` replaces the 1e-5 with that same fraction of
// the largest expected value.
std::string Difference(const uf::Tensor& got, const uf::Tensor& expected, bool scaled);

}  // namespace upflow::cli
