// Runs a device beside the unoptimised reference, and finds the first kernel whose result drifts.

#include <algorithm>
#include <map>

#include "plugin/cli/commands.h"
#include "plugin/cli/compare.h"
#include "plugin/cli/inputs.h"
#include "plugin/cli/json.h"
#include "plugin/cli/refuse.h"
#include "plugin/cli/session.h"
#include "plugin/cli/text.h"

namespace upflow::cli {
namespace {

using Values = std::map<std::string, uf::Tensor>;

struct Finding {
  std::string tensor;
  Json kernel;  // That wrote it; null for a model's output that is a view or a constant.
  Drift drift;
};

// What the model's kernels write, causes before effects.
std::vector<Finding> WrittenTensors(const uf::Model& model) {
  std::vector<Finding> written;
  const Json plan = Json::parse(model.Describe());
  for (const Json& graph : plan.at("kernel_graphs")) {
    for (const Json& kernel : graph.at("kernels")) {
      for (const Json& tensor : kernel.at("outputs")) written.push_back({.tensor = tensor, .kernel = kernel});
    }
  }
  return written;
}

Values ResultsOf(const Session& session, const uf::Model& model, const uf::Tensors& inputs) {
  const uf::Tensors outputs = model.Run(inputs, session.run_options());
  Values values;
  for (size_t index = 0; index < outputs.size(); ++index) values[model.Output(index).name] = outputs[index];
  return values;
}

std::vector<Finding> Compare(const Request& request) {
  const InputSet input_set = ReadInputSets(request).front();
  const Session session(request);
  const uf::Model model = session.Load(request.model);
  const uf::Tensors inputs = input_set.BindOrMakeUp(model, request.shapes);
  const Values expected =
      Within("on the reference", [&] { return ResultsOf(session, session.LoadReference(request.model), inputs); });

  // Fetching only what kernels write anyway leaves the fusions as they are, faults and all.
  std::vector<std::string> fetched;
  for (const Finding& written : WrittenTensors(model)) {
    if (expected.contains(written.tensor)) fetched.push_back(written.tensor);
  }
  const uf::Model opened = session.Load(request.model, fetched);
  const Values inner = ResultsOf(session, opened, inputs);
  std::vector<Finding> findings = WrittenTensors(opened);
  std::erase_if(findings, [&](const Finding& finding) { return !inner.contains(finding.tensor); });
  for (Finding& finding : findings) {
    finding.drift = DriftOf(inner.at(finding.tensor), expected.at(finding.tensor), request.tolerance);
  }
  // Last come the outputs of the model as it is deployed, where tensors share memory.
  for (const auto& [name, value] : ResultsOf(session, model, inputs)) {
    findings.push_back({.tensor = name, .drift = DriftOf(value, expected.at(name), request.tolerance)});
  }
  return findings;
}

Json ToJson(const Finding& finding) {
  Json entry{{"tensor", finding.tensor}};
  for (const char* key : {"node", "ops", "device"})
    entry[key] = finding.kernel.is_null() ? Json() : finding.kernel.at(key);
  entry.update({{"error", finding.drift.error},
                {"relative_error", finding.drift.relative_error},
                {"drifts", !finding.drift.fault.empty()},
                {"detail", finding.drift.fault}});
  return entry;
}

std::string Where(const Finding& finding) {
  if (finding.kernel.is_null()) return fmt::format("the model's output \"{}\"", finding.tensor);
  return fmt::format("node \"{}\" ({} on {}), in \"{}\"", Text(finding.kernel, "node"), Text(finding.kernel, "ops"),
                     Text(finding.kernel, "device"), finding.tensor);
}

}  // namespace

int Verify(const Request& request) {
  const std::vector<Finding> findings = Compare(request);
  const auto drifts = [](const Finding& finding) { return !finding.drift.fault.empty(); };
  const auto first = std::ranges::find_if(findings, drifts);
  const bool agrees = first == findings.end();
  if (request.json) {
    Json tensors = Json::array();
    for (const Finding& finding : findings) tensors.push_back(ToJson(finding));
    PrintJson({{"first_drift", agrees ? Json() : ToJson(*first)}, {"tensors", tensors}});
  } else if (agrees) {
    const Finding& worst =
        *std::ranges::max_element(findings, {}, [](const Finding& finding) { return finding.drift.relative_error; });
    Print("All {} tensors agree with the reference. The largest relative error is {:.2g}, at {}.\n", findings.size(),
          worst.drift.relative_error, Where(worst));
  } else {
    Print("The first drift is at {}:\n  {}\n{} of {} tensors drift.\n", Where(*first), first->drift.fault,
          std::ranges::count_if(findings, drifts), findings.size());
  }
  return agrees ? kSuccess : kFailure;
}

}  // namespace upflow::cli
