#pragma once

#include <string>
#include <vector>

namespace upflow::cli {

struct Transcript {
  std::string output;  // Of both streams.
  std::string fault;   // How the program ended, unless that was with status 0.
};

// Runs a program, which is stopped if it writes nothing for that long. A bare name is looked up in $PATH.
Transcript Execute(std::vector<std::string> command, double patience_seconds);

}  // namespace upflow::cli
