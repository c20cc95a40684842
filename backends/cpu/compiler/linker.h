#pragma once

#include <string>
#include <string_view>

#include "graph/base/status.h"

namespace upflow::cpu {

// Joins the one function of an x86-64 or AArch64 ELF object and its constants into a block that starts with that
// function and runs at any multiple of kCodeAlignment. A reference to anything outside the object is an error.
Result<std::string> Link(std::string_view object);

}  // namespace upflow::cpu
