// Runs a model beside ONNX Runtime. Each measurement is a new process, and only one lives at a time, so neither engine
// sees the other's memory or spinning threads. This process creates no runtime, which lets it fork.

#include <algorithm>
#include <functional>
#include <optional>

#include "plugin/cli/commands.h"
#include "plugin/cli/difference.h"
#include "plugin/cli/files.h"
#include "plugin/cli/inputs.h"
#include "plugin/cli/json.h"
#include "plugin/cli/npy.h"
#include "plugin/cli/python.h"
#include "plugin/cli/refuse.h"
#include "plugin/cli/session.h"
#include "plugin/cli/stopwatch.h"
#include "plugin/cli/subprocess.h"
#include "plugin/cli/text.h"
#include "plugin/cli/timing.h"

namespace upflow::cli {
namespace {

// The engines take turns, so that a busy spell of the machine falls on both.
constexpr int kRounds = 3;
constexpr size_t kOutputsShown = 8;

// As measure_onnxruntime.py reads it.
Json ForPython(const uf::Tensor& value, const std::string& stem, StagedFiles& files) {
  if (IsSequence(value)) {
    Json items = Json::array();
    for (int64_t i = 0; i < value.dims()[0]; ++i) {
      items.push_back(ForPython(value.SequenceAt(i), fmt::format("{}_{}", stem, i), files));
    }
    return items;
  }
  try {
    files.Add(stem + ".npy", SerializeNpy(value));
  } catch (const uf::Error&) {
    Refuse("ONNX Runtime takes NumPy's arrays, and NumPy has no {}", uf_dtype_name(value.Describe().dtype));
  }
  return stem + ".npy";
}

uf::Tensor FromPython(const Json& value, int32_t dtype) {
  if (value.is_null()) return {};
  if (!value.is_array()) return ParseNpy(ReadFile(value));
  uf::Tensors items;
  for (const Json& item : value) items.push_back(FromPython(item, dtype));
  return uf::MakeSequence(dtype, items);
}

Json KeysJson(const uf_port_info& port) {
  const uf::Tensor keys = KeysOf(port);
  if (!keys) return nullptr;
  return keys.Describe().dtype == UF_STRING ? Json(Strings(keys)) : Json(keys.Download<int64_t>());
}

// Writes the inputs and Upflow's outputs, and gives the job of both engines. It also fills Upflow's cache, and the
// system's with the model's files.
Json Prepare(const Request& request, const std::string& folder) {
  const InputSet input_set = ReadInputSets(request).front();
  const Session session(request);
  const uf::Model model = session.Load(request.model);
  const FirstRun run = input_set.MakeUpAndRun(model, request, session.run_options());
  Json job{{"model", request.model},
           {"device", session.device().name()},
           {"threads", Json::parse(model.Describe()).at("threads")},
           {"seconds", request.seconds / kRounds},
           {"extents", ExtentsText(InputsOf(model), run.inputs)},
           {"inputs", Json::object()},
           {"outputs", Json::array()}};
  StagedFiles files;
  for (size_t i = 0; i < run.inputs.size(); ++i) {
    if (!run.inputs[i]) continue;
    const uf_port_info port = model.Input(i);
    const std::string stem = fmt::format("{}/input_{}", folder, i);
    files.Add(stem + ".pb", run.inputs[i].SerializeOnnx(port.kind, port.name).view());
    job["inputs"][port.name] = ForPython(run.inputs[i], stem, files);
  }
  for (size_t i = 0; i < run.outputs.size(); ++i) {
    const uf_port_info port = model.Output(i);
    const std::string stem = fmt::format("{}/output_{}", folder, i);
    files.Add(stem + ".pb", run.outputs[i].SerializeOnnx(port.kind, port.name).view());
    job["outputs"].push_back(
        {{"name", port.name}, {"kind", port.kind}, {"dtype", port.dtype}, {"keys", KeysJson(port)}, {"file", stem}});
  }
  files.Add(folder + "/job.json", JsonText(job));
  files.Commit();
  return job;
}

// Without `seconds`, it only starts.
Json MeasureUpflow(const Request& request, const std::string& folder, std::optional<double> seconds) {
  const InputSet input_set(folder, {});
  const Stopwatch since_start;
  const Session session(request);
  const uf::Model model = session.Load(request.model);
  const uf::Tensors inputs = input_set.Given(InputsOf(model));
  model.Run(inputs, session.run_options());
  Json measured{{"first_result_ms", since_start.seconds() * 1e3}};
  const std::vector<double> times_ms =
      seconds ? TimeRuns(model, inputs, session.run_options(), *seconds) : std::vector<double>();
  measured["peak_rss_mb"] = PeakResidentMb();
  measured["times_ms"] = times_ms;
  return measured;
}

Json InNewProcess(const std::function<Json()>& work) {
  return Json::parse(InChildProcess([&] { return JsonText(work()); }));
}

// All runs are pooled; of the figures that a process has once, the median counts.
Json Summarize(const std::vector<Json>& rounds) {
  const auto sorted = [&](const char* key) {
    std::vector<double> values;
    for (const Json& round : rounds) values.insert(values.end(), round.at(key).begin(), round.at(key).end());
    std::ranges::sort(values);
    return values;
  };
  const std::vector<double> times_ms = sorted("times_ms");
  return {{"median_ms", Quantile(times_ms, 0.5)},
          {"p90_ms", Quantile(times_ms, 0.9)},
          {"runs", times_ms.size()},
          {"first_result_ms", Quantile(sorted("first_result_ms"), 0.5)},
          {"peak_rss_mb", Quantile(sorted("peak_rss_mb"), 0.5)}};
}

Json CompareOutputs(const Json& ports, const Json& results, std::optional<double> tolerance) {
  Json outputs = Json::array();
  for (size_t i = 0; i < ports.size(); ++i) {
    const uf::Tensor ours = uf::Tensor::ParseOnnx(ports[i].at("kind"), ReadFile(Text(ports[i], "file") + ".pb"));
    const Drift drift = DriftOf(ours, FromPython(results[i].at("value"), ports[i].at("dtype")), tolerance);
    outputs.push_back({{"name", ports[i].at("name")},
                       {"type", TypeText(ours)},
                       {"is_empty", !ours || std::ranges::count(ours.dims(), 0) > 0},
                       {"error", drift.error},
                       {"relative_error", drift.relative_error},
                       {"differs", !drift.fault.empty()},
                       {"is_random", results[i].at("is_random")},
                       {"detail", drift.fault}});
  }
  return outputs;
}

bool IsAtOdds(const Json& output) { return output.at("differs") && !output.at("is_random"); }

void PrintResults(const Json& outputs) {
  const Json* worst = nullptr;
  size_t differing = 0;
  for (const Json& output : outputs) {
    if (!output.at("differs")) {
      if (worst == nullptr || output.at("relative_error") > worst->at("relative_error")) worst = &output;
    } else if (++differing <= kOutputsShown) {
      Print("\"{}\" {}\n", Text(output, "name"),
            IsAtOdds(output) ? "differs: " + Text(output, "detail")
                             : "cannot be compared: it is random, and differs between ONNX Runtime's own runs.");
    }
  }
  if (differing > kOutputsShown) Print("So do {} more outputs; --json lists them.\n", differing - kOutputsShown);
  if (worst == nullptr) return;
  if (std::all_of(outputs.begin(), outputs.end(), [](const Json& output) { return output.at("is_empty") == true; })) {
    return Print("Every result is empty, which shows little; pass real inputs.\n");
  }
  const char* subject = differing == 0 ? "The results" : "The other results";
  if (worst->at("error") == 0) return Print("{} are equal.\n", subject);
  Print("{} agree to {:.2g} of the largest value (\"{}\" differs by {:.2g}).\n", subject,
        worst->at("relative_error").get<double>(), Text(*worst, "name"), worst->at("error").get<double>());
}

void PrintReport(const Json& report) {
  const Json &ours = report.at("upflow"), &theirs = report.at("onnxruntime"), &cold = report.at("upflow_without_cache");
  const std::string extents = Text(report, "extents");
  Print("Upflow {} on {}, and ONNX Runtime {} on its CPU provider; threads={}{}{}\n\n", uf_version(nullptr, nullptr),
        Text(report, "device"), Text(theirs, "version"), report.at("threads").get<int>(), extents.empty() ? "" : ", ",
        extents);
  Print("{:<26}{:>12}{:>14}{:>8}\n", "", "Upflow", "ONNX Runtime", "ratio");
  const auto row = [&](const char* title, const Json& upflow, const char* key, const char* unit) {
    const double one = upflow.at(key), other = theirs.at(key);
    const auto text = [&](double value) {
      return value < 100 ? fmt::format("{:.3g} {}", value, unit) : fmt::format("{:.0f} {}", value, unit);
    };
    Print("{:<26}{:>12}{:>14}{:>8.2f}\n", title, text(one), text(other), one / other);
  };
  row("latency, median", ours, "median_ms", "ms");
  row("latency, 90th percentile", ours, "p90_ms", "ms");
  row("start to first result", ours, "first_result_ms", "ms");
  row("  with no cache", cold, "first_result_ms", "ms");
  row("peak memory", ours, "peak_rss_mb", "MB");
  row("  with no cache", cold, "peak_rss_mb", "MB");
  Print("\n");
  PrintResults(report.at("outputs"));
}

}  // namespace

int Compare(const Request& request) {
  if (request.model.ends_with(".upflow")) Refuse("ONNX Runtime cannot load a precompiled model; name the ONNX file");
  Script check = kOnnxRuntimeScript;
  check.source = "";
  RunScript(check, {});  // Before a long build.

  const TemporaryFolder folder;
  const Json job = InNewProcess([&] { return Prepare(request, folder.path()); });
  Request warm = request;
  warm.runtime.verbosity = -1;  // The warnings have been shown.
  std::vector<Json> ours, theirs;
  for (int round = 0; round < kRounds; ++round) {
    theirs.push_back(Json::parse(RunScript(kOnnxRuntimeScript, {folder.path() + "/job.json"})));
    ours.push_back(InNewProcess([&] { return MeasureUpflow(warm, folder.path(), job.at("seconds").get<double>()); }));
  }
  Request cold = warm;
  cold.runtime.has_cache_dir = true;
  cold.runtime.cache_dir = "";

  Json report{{"device", job.at("device")},
              {"threads", job.at("threads")},
              {"extents", job.at("extents")},
              {"upflow", Summarize(ours)},
              {"upflow_without_cache", InNewProcess([&] { return MeasureUpflow(cold, folder.path(), std::nullopt); })},
              {"onnxruntime", Summarize(theirs)},
              {"outputs", CompareOutputs(job.at("outputs"), theirs.back().at("outputs"), request.tolerance)}};
  report["upflow_without_cache"].erase("times_ms");
  report["onnxruntime"]["version"] = theirs.back().at("version");
  request.json ? PrintJson(report) : PrintReport(report);
  const Json& outputs = report.at("outputs");
  return request.tolerance && std::any_of(outputs.begin(), outputs.end(), IsAtOdds) ? kFailure : kSuccess;
}

}  // namespace upflow::cli
