#include <algorithm>
#include <filesystem>
#include <numeric>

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

// As a file's maps are read: a list of scores for each, in the order of their keys.
uf::Tensor AsMaps(const uf::Tensor& keys, const uf::Tensor& rows) {
  std::vector<size_t> order(keys.dims()[0]);
  std::iota(order.begin(), order.end(), 0);
  const auto sort_by = [&](const auto& labels) { std::ranges::sort(order, {}, [&](size_t i) { return labels[i]; }); };
  keys.Describe().dtype == UF_STRING ? sort_by(Strings(keys)) : sort_by(keys.Download<int64_t>());
  const std::vector<float> scores = rows.Download<float>();
  uf::Tensors maps;
  for (size_t start = 0; start < scores.size(); start += order.size()) {
    std::vector<float> sorted(order.size());
    std::ranges::transform(order, sorted.begin(), [&](size_t column) { return scores[start + column]; });
    maps.push_back(uf::Tensor::From(keys.dims(), sorted));
  }
  return uf::MakeSequence(UF_FLOAT32, maps);
}

// Runs the case's data sets in order on one loaded model.
Verdict Check(const Session& session, const fs::path& folder, bool scaled) {
  const std::vector<NumberedEntry> data_sets = ListNumbered(folder, "test_data_set_", "");
  if (data_sets.empty()) Refuse("there is no test_data_set_N folder");
  const uf::Model model = session.Load(folder / "model.onnx");
  const Ports ports = OutputsOf(model);
  for (const auto& [number, data_set] : data_sets) {
    const InputSet inputs(data_set, {}, InputSet::Types::kAsStored);
    const uf::Tensors outputs = model.Run(inputs.Bind(model, {}), session.run_options());
    for (size_t i = 0; i < ports.size(); ++i) {
      const ValueFile expected(fmt::format("{}/output_{}.pb", data_set, i));
      const uf::Tensor keys = KeysOf(ports[i]);
      const std::string fault =
          keys && !expected.is_tensor()
              ? Difference(AsMaps(keys, outputs[i]), expected.Read(UF_KIND_SEQUENCE).value, scaled)
              : Difference(outputs[i], expected.Read(ports[i].kind).value, scaled);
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
