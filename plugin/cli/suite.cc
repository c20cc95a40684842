#include "plugin/cli/suite.h"

#include <fmt/format.h>

#include <algorithm>
#include <optional>
#include <string_view>

#include "plugin/cli/subprocess.h"

namespace upflow::cli {
namespace {

// The marker may follow a driver's unfinished line.
std::optional<Verdict> VerdictIn(std::string_view line) {
  if (line.find("[       OK ]") != std::string_view::npos) return Verdict::kPass;
  if (line.find("[  SKIPPED ]") != std::string_view::npos) return Verdict::kSkip;
  if (line.find("[  FAILED  ]") != std::string_view::npos) return Verdict::kFail;
  return std::nullopt;
}

}  // namespace

std::vector<CheckResult> RunSuite(std::vector<std::string> command, double patience_seconds) {
  // Flags win over the GTEST_* variables of the environment.
  command.insert(command.end(), {"--gtest_color=no", "--gtest_brief=0", "--gtest_filter=*"});
  const auto [output, fault] = Execute(command, patience_seconds);

  constexpr std::string_view kStart = "[ RUN      ] ";
  std::vector<CheckResult> checks;
  CheckResult outside = {.name = "Outside any check"};
  bool running = false;
  for (size_t start = 0, end = 0; start < output.size(); start = end + 1) {
    end = std::min(output.find('\n', start), output.size());
    const std::string line = output.substr(start, end - start);
    const std::optional<Verdict> verdict = VerdictIn(line);
    if (const size_t at = line.find(kStart); at != std::string::npos) {
      checks.push_back({.name = line.substr(at + kStart.size())});
      running = true;
    } else if (verdict) {
      if (running) checks.back().verdict = *verdict;
      running = false;
    } else if (!line.empty()) {
      (running ? checks.back() : outside).messages.push_back(line);
    }
  }

  const auto failed = [](const CheckResult& check) { return check.verdict == Verdict::kFail; };
  const bool any_failed = std::any_of(checks.begin(), checks.end(), failed);
  if (!running && !checks.empty() && fault == (any_failed ? "exited with status 1" : "")) return checks;
  if (!running) checks.push_back(std::move(outside));
  checks.back().messages.push_back(
      fmt::format("{} {}; no later check ran", command[0], fault.empty() ? "ended early" : fault));
  return checks;
}

}  // namespace upflow::cli
