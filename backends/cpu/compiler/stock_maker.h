#pragma once

#include <string>

#include "graph/base/status.h"

namespace upflow::cpu {

// The contents of the file that stock.h describes, for the vector targets of this machine's architecture.
Result<std::string> MakeStock();

}  // namespace upflow::cpu
