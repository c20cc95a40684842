#include <algorithm>
#include <filesystem>

#include "plugin/cli/commands.h"
#include "plugin/cli/difference.h"
#include "plugin/cli/files.h"
#include "plugin/cli/inputs.h"
#include "plugin/cli/json.h"
#include "plugin/cli/refuse.h"
#include "plugin/cli/session.h"
#include "plugin/cli/text.h"

namespace upflow::cli {
namespace {

namespace fs = std::filesystem;

struct Verdict {
  std::string status;  // pass, wrong, or refused
  std::string detail;
};

std::vector<fs::path> FindCases(const std::vector<std::string>& folders) {
  const auto is_case = [](const fs::path& folder) { return fs::exists(folder / "model.onnx"); };
  std::vector<fs::path> cases;
  for (const std::string& folder : folders) {
    if (!fs::is_directory(folder)) Refuse("{} is not a folder", folder);
    const size_t before = cases.size();
    if (is_case(folder)) cases.push_back(fs::canonical(folder));
    std::copy_if(fs::directory_iterator(folder), {}, std::back_inserter(cases), is_case);
    if (cases.size() == before) Refuse("neither {} nor any folder directly in it has a model.onnx", folder);
  }
  std::ranges::sort(cases);
  return cases;
}

// Runs the case's data sets in order on one loaded model.
Verdict Check(const Session& session, const fs::path& folder, bool scaled) {
  const std::vector<NumberedEntry> data_sets = ListNumbered(folder, "test_data_set_", "");
  if (data_sets.empty()) Refuse("there is no test_data_set_N folder");
  const uf::Model model = session.Load(folder / "model.onnx");
  const Ports ports = OutputsOf(model);
  for (const auto& [number, data_set] : data_sets) {
    const uf::Tensors outputs = model.Run(InputSet(data_set, {}).Bind(model, {}), session.run_options());
    for (size_t i = 0; i < ports.size(); ++i) {
      const ValueFile expected(fmt::format("{}/output_{}.pb", data_set, i));
      const std::string fault = Difference(outputs[i], expected.Read(ports[i].kind).value, scaled);
      if (!fault.empty()) return {"wrong", fmt::format("data set {}: \"{}\": {}", number, ports[i].name, fault)};
    }
  }
  return {"pass", ""};
}

}  // namespace

int Test(const Request& request) {
  const std::vector<fs::path> cases = FindCases(request.case_folders);
  const Session session(request);
  Json report = Json::array();
  size_t passed = 0;
  for (const fs::path& folder : cases) {
    const std::string name = folder.filename();
    if (request.runtime.verbosity > 0) Print(stderr, "upflow: info: case {}\n", name);
    Verdict verdict;
    try {
      verdict = Check(session, folder, request.scaled);
    } catch (const uf::Error& error) {
      verdict = {"refused", error.what()};
    }
    report.push_back({{"name", name}, {"status", verdict.status}, {"detail", verdict.detail}});
    if (verdict.status == "pass") {
      ++passed;
    } else if (!request.json) {
      Print("{}: {}: {}\n", name, verdict.status, verdict.detail);
      std::fflush(stdout);
    }
  }
  request.json ? PrintJson(report) : Print("{} of {} cases pass\n", passed, cases.size());
  return passed == cases.size() ? kSuccess : kFailure;
}

}  // namespace upflow::cli
