#pragma once

// Runs a GoogleTest program in a process of its own, and reads its results.

#include <string>
#include <vector>

namespace upflow::cli {

enum class Verdict { kPass, kSkip, kFail };

struct CheckResult {
  std::string name;
  Verdict verdict = Verdict::kFail;
  std::vector<std::string> messages;  // The lines that it printed, to either stream.
};

// The program is killed once it has been silent for `patience_seconds`. That, a crash, or an exit status that no check
// explains comes back as a failed check.
std::vector<CheckResult> RunSuite(std::vector<std::string> command, double patience_seconds);

}  // namespace upflow::cli
