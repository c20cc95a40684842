#pragma once

// NumPy's .npy files.

#include <string>
#include <string_view>

#include "upflow/upflow.hpp"

namespace upflow::cli {

// Format versions 1 to 3, either byte order, C or Fortran order; numbers, booleans and text.
uf::Tensor ParseNpy(std::string_view file);
std::string SerializeNpy(const uf::Tensor& tensor);

}  // namespace upflow::cli
