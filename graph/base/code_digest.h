#pragma once

#include <optional>

#include "graph/base/digest.h"

namespace upflow {

// Of the loaded shared object that holds `address`: of its build id, or else of its read-only segments. It is taken
// from memory, since the file may have been upgraded under the process.
std::optional<Digest> DigestOfCodeAt(const void* address);

}  // namespace upflow
