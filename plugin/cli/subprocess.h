#pragma once

#include <functional>
#include <string>
#include <vector>

namespace upflow::cli {

struct Transcript {
  std::string output;  // Of both streams, as a rule.
  std::string fault;   // How the program ended, unless that was with status 0.
};

// Runs a program, which is stopped if it writes nothing for that long. A bare name is looked up in $PATH.
Transcript Execute(std::vector<std::string> command, double patience_seconds);
// The same with no limit, and only its stdout is taken.
Transcript ExecuteAloud(std::vector<std::string> command);

// Does `work` in a fork, and gives its result or throws its error. This process must have no other thread.
std::string InChildProcess(const std::function<std::string()>& work);

}  // namespace upflow::cli
