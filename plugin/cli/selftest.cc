// Runs the test programs that are installed with the command line, and writes what a bug report needs.

#include <fmt/format.h>
#include <sys/utsname.h>
#include <unistd.h>

#include <cstdio>
#include <filesystem>

#include "plugin/cli/commands.h"
#include "plugin/cli/files.h"
#include "plugin/cli/json.h"
#include "plugin/cli/refuse.h"
#include "plugin/cli/session.h"
#include "plugin/cli/suite.h"
#include "plugin/cli/text.h"

namespace upflow::cli {
namespace {

namespace fs = std::filesystem;

constexpr double kDefaultPatienceSeconds = 600;
constexpr size_t kFailuresOnScreen = 5;

// Saved as it grows, so that an interrupted run leaves what it had found.
class Report {
 public:
  Report(std::string path, std::FILE* screen) : path_(std::move(path)), screen_(screen) {}

  const Json& suites() const { return suites_; }

  void AddFact(std::string_view name, std::string_view value) { summary_ += fmt::format("{}: {}\n", name, value); }

  void Announce(std::string_view name, std::string_view value) {
    AddFact(name, value);
    Print(screen_, "{}: {}\n", name, value);
    std::fflush(screen_);
  }

  // Returns whether no check failed.
  bool AddSuite(std::string_view title, const std::vector<CheckResult>& checks) {
    size_t skipped = 0, failed = 0;
    std::string first_failures;
    details_ += fmt::format("\n== {} ==\n", title);
    for (const auto& [name, verdict, messages] : checks) {
      constexpr const char* kWords[] = {"pass", "skip", "FAIL"};
      const std::string headline = fmt::format("{} {}", kWords[static_cast<int>(verdict)], name);
      details_ += headline + '\n';
      for (const std::string& message : messages) {
        details_ += fmt::format("     {}\n", message);
        // upflow.h describes only the default device of each kind; the conformance suite prints the chosen one.
        constexpr std::string_view kDescription = "Description: ";
        if (message.starts_with(kDescription)) Announce("Description", message.substr(kDescription.size()));
      }
      if (verdict == Verdict::kSkip) ++skipped;
      if (verdict == Verdict::kFail && ++failed <= kFailuresOnScreen) first_failures += "\n  " + headline;
    }
    const size_t passed = checks.size() - failed - skipped;
    suites_.push_back({{"name", title}, {"passed", passed}, {"failed", failed}, {"skipped", skipped}});
    Announce(title, fmt::format("{} passed, {} failed, {} skipped{}", passed, failed, skipped, first_failures));
    Save("unfinished");
    return failed == 0;
  }

  void Save(std::string_view result) const {
    StagedFiles files;
    files.Add(path_, fmt::format("Upflow selftest: {}\n\n{}{}", result, summary_, details_));
    files.Commit();
  }

 private:
  std::string path_, summary_, details_;
  std::FILE* screen_;
  Json suites_ = Json::array();
};

void DescribeSetting(const Request& request, Report& report) {
  report.AddFact("Upflow", uf_version(nullptr, nullptr));
  utsname system{};
  uname(&system);
  report.AddFact("System", fmt::format("{} {} {}", system.sysname, system.release, system.machine));
  for (char** entry = environ; *entry != nullptr; ++entry) {
    const std::string_view variable = *entry;
    if (variable.starts_with("ASCEND_") || variable.starts_with("LD_LIBRARY_PATH="))
      report.AddFact("Variable", variable);
  }
  report.AddFact("Device", request.loading.device);
  for (const std::string& path : request.runtime.backends) report.AddFact("Backend", path);
  for (const auto& [key, value] : request.loading.device_options)
    report.AddFact("Option", fmt::format("{}={}", key, value));
}

std::string Required(const fs::path& path) {
  if (!fs::exists(path)) {
    Refuse("{} is missing; configure Upflow with -DUPFLOW_BUILD_TESTS=ON, then build and install every target",
           path.string());
  }
  return path;
}

bool RunSuites(const Request& request, Report& report) {
  const ModelFlags& flags = request.loading;
  // Closed again at once, so that the suites have the device to themselves.
  const std::string opened = Session(request).device().name();
  const std::string device = flags.device == "auto" ? opened : flags.device;
  const auto run = [&](std::string_view title, const std::string& program, const std::string& subject) {
    std::vector<std::string> command = {program, subject, device};
    for (const auto& [key, value] : flags.device_options) command.push_back(fmt::format("{}={}", key, value));
    const double patience = flags.timeout_seconds > 0 ? flags.timeout_seconds : kDefaultPatienceSeconds;
    return report.AddSuite(title, RunSuite(std::move(command), patience));
  };

  const fs::path prefix = fs::read_symlink("/proc/self/exe").parent_path().parent_path();
  const fs::path backends = prefix / "lib/upflow";
  // Each of our device kinds starts with the name of its backend, as ascend-emu does.
  const std::string backend = opened.substr(0, opened.find_first_of("-:"));
  const std::string plugin = request.runtime.backends.empty()
                                 ? (backends / fmt::format("libupflow_backend_{}.so", backend)).string()
                                 : request.runtime.backends.front();
  const bool conforms = run("Conformance", Required(prefix / "bin/upflow-conformance"), plugin);
  if (backend != "ascend" || !request.runtime.backends.empty()) return conforms;
  const bool agrees = run("Operators", Required(backends / "selftest/upflow-operators"),
                          Required(backends / "selftest/operator_cases.txt"));
  return conforms && agrees;
}

}  // namespace

int Selftest(const Request& request) {
  Report report(request.report, request.json ? stderr : stdout);
  DescribeSetting(request, report);
  report.Save("unfinished");
  bool passed = false;
  try {
    passed = RunSuites(request, report);
  } catch (const uf::Error& error) {
    report.AddFact("Error", error.what());
    Print(stderr, "upflow: error: {}\n", error.what());
  }
  report.Save(passed ? "passed" : "FAILED");
  if (request.json) {
    PrintJson({{"passed", passed}, {"suites", report.suites()}, {"report", request.report}});
  } else {
    Print("{}. The report is in {}\n", passed ? "Passed" : "Failed", request.report);
  }
  return passed ? kSuccess : kFailure;
}

}  // namespace upflow::cli
