#pragma once

#include <string>

namespace upflow::cpu {

// Text that changes whenever the program at `path` does: the digest of the build id that its linker left in it, or
// else of the whole file. Empty if it cannot be read.
std::string BuildIdOf(const std::string& path);

// The same for the program or shared object that holds this function, read from memory.
std::string OwnBuildId();

}  // namespace upflow::cpu
