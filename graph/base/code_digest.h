#pragma once

#include <optional>
#include <string>

#include "graph/base/digest.h"

namespace upflow {

// Of the loaded shared object that holds `address`: of its build id, or else of its read-only segments. It is taken
// from memory, since the file may have been upgraded under the process.
std::optional<Digest> DigestOfCodeAt(const void* address);
// What that would give for the file, if it has a build id.
std::optional<Digest> DigestOfBuildIdIn(const std::string& path);

}  // namespace upflow
