#pragma once

// NumPy's .npz files: ZIP archives of .npy files, compressed or not.

#include <string_view>
#include <vector>

#include "plugin/cli/values.h"

namespace upflow::cli {

std::vector<NamedValue> ParseNpz(std::string_view file);

}  // namespace upflow::cli
