// Runs a device beside the unoptimised reference, and finds the first kernel whose result drifts.

#include <algorithm>
#include <map>
#include <optional>
#include <set>

#include "plugin/cli/commands.h"
#include "plugin/cli/difference.h"
#include "plugin/cli/inputs.h"
#include "plugin/cli/json.h"
#include "plugin/cli/refuse.h"
#include "plugin/cli/session.h"
#include "plugin/cli/text.h"

namespace upflow::cli {
namespace {

// What one product in float16 is held to.
constexpr double kNarrowedTolerance = 4e-3;

using Values = std::map<std::string, uf::Tensor>;

struct Finding {
  std::string tensor;
  Json kernel;  // That wrote it; null for a model's output that is a view or a constant.
  bool is_float16 = false;
  Drift drift;
};

struct Verdict {
  std::vector<Finding> findings;
  std::optional<Finding> overflow;  // The first.
};

// What the model's kernels write, causes before effects. A Cast that the runtime adds keeps its operand's name.
std::vector<Finding> WrittenTensors(const uf::Model& model) {
  std::vector<Finding> written;
  const Json plan = Json::parse(model.Describe());
  for (const Json& graph : plan.at("kernel_graphs")) {
    for (const Json& kernel : graph.at("kernels")) {
      for (size_t index = 0; index < kernel.at("outputs").size(); ++index) {
        written.push_back({.tensor = kernel.at("outputs")[index],
                           .kernel = kernel,
                           .is_float16 = kernel.at("output_types")[index] == "float16"});
      }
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

// Looks at what the runtime has narrowed from float32, and sets the tolerance for it unless the user has.
std::optional<Finding> FirstOverflow(const uf::Model& model, const uf::Tensors& inputs, Values expected,
                                     std::optional<double>& tolerance) {
  for (size_t index = 0; index < inputs.size(); ++index) expected.emplace(model.Input(index).name, inputs[index]);
  for (Finding& written : WrittenTensors(model)) {
    const auto exact = expected.find(written.tensor);
    if (!written.is_float16 || exact == expected.end() || !exact->second) continue;
    if (!tolerance && exact->second.Describe().dtype == UF_FLOAT32) tolerance = kNarrowedTolerance;
    written.drift.fault = OverflowOfFloat16(exact->second);
    if (!written.drift.fault.empty()) return written;
  }
  return std::nullopt;
}

Verdict Judge(const Request& request) {
  const InputSet input_set = ReadInputSets(request).front();
  const Session session(request);
  const uf::Model model = session.Load(request.model);
  const uf::Tensors inputs = input_set.MakeUpAndRun(model, request, session.run_options()).inputs;
  const Values expected =
      Within("on the reference", [&] { return ResultsOf(session, session.LoadReference(request.model), inputs); });
  std::optional<double> tolerance = request.tolerance;
  std::optional<Finding> overflow = FirstOverflow(model, inputs, expected, tolerance);

  // Fetching only what kernels write anyway leaves the fusions as they are, faults and all.
  std::set<std::string> fetched;
  for (const Finding& written : WrittenTensors(model)) {
    if (expected.contains(written.tensor)) fetched.insert(written.tensor);
  }
  const uf::Model opened = session.Load(request.model, {fetched.begin(), fetched.end()});
  const Values inner = ResultsOf(session, opened, inputs);
  std::vector<Finding> findings = WrittenTensors(opened);
  std::set<std::string> seen;
  std::erase_if(findings, [&](const Finding& finding) {
    return !inner.contains(finding.tensor) || !seen.insert(finding.tensor).second;
  });
  for (Finding& finding : findings) {
    finding.drift = DriftOf(inner.at(finding.tensor), expected.at(finding.tensor), tolerance);
  }
  // Last come the outputs of the model as it is deployed, where tensors share memory.
  for (const auto& [name, value] : ResultsOf(session, model, inputs)) {
    findings.push_back({.tensor = name, .drift = DriftOf(value, expected.at(name), tolerance)});
  }
  return {std::move(findings), std::move(overflow)};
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
  const Verdict verdict = Judge(request);
  const std::vector<Finding>& findings = verdict.findings;
  const std::optional<Finding>& overflow = verdict.overflow;
  const auto drifts = [](const Finding& finding) { return !finding.drift.fault.empty(); };
  const auto first = std::ranges::find_if(findings, drifts);
  const bool agrees = first == findings.end();
  if (request.json) {
    Json tensors = Json::array();
    for (const Finding& finding : findings) tensors.push_back(ToJson(finding));
    PrintJson({{"first_drift", agrees ? Json() : ToJson(*first)},
               {"first_overflow", overflow ? ToJson(*overflow) : Json()},
               {"tensors", tensors}});
  } else if (agrees) {
    const Finding& worst =
        *std::ranges::max_element(findings, {}, [](const Finding& finding) { return finding.drift.relative_error; });
    Print("All {} tensors agree with the reference. The largest relative error is {:.2g}, at {}.\n", findings.size(),
          worst.drift.relative_error, Where(worst));
  } else {
    Print("The first drift is at {}:\n  {}\n{} of {} tensors drift.\n", Where(*first), first->drift.fault,
          std::ranges::count_if(findings, drifts), findings.size());
  }
  if (overflow && !request.json) {
    Print("The first overflow is at {}:\n  {}\nUse precision=exact, or keep it in float32 with --place \"{}=cpu\".\n",
          Where(*overflow), overflow->drift.fault, Text(overflow->kernel, "node"));
  }
  return agrees && !overflow ? kSuccess : kFailure;
}

}  // namespace upflow::cli
