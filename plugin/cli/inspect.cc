#include <algorithm>
#include <map>

#include "plugin/cli/commands.h"
#include "plugin/cli/files.h"
#include "plugin/cli/inputs.h"
#include "plugin/cli/json.h"
#include "plugin/cli/picture.h"
#include "plugin/cli/refuse.h"
#include "plugin/cli/session.h"
#include "plugin/cli/text.h"

namespace upflow::cli {
namespace {

constexpr double kDefaultTimeoutSeconds = 10;
constexpr int kRunsToSettle = 2;
constexpr size_t kPortsInPicture = 8;

Json PortsJson(const Ports& ports) {
  Json list = Json::array();
  for (const uf_port_info& port : ports) {
    list.push_back({{"name", port.name}, {"type", TypeText(port)}, {"has_default", port.has_default != 0}});
  }
  return list;
}

Json ActivityJson(const std::string& device, const uf_activity& before, const uf_activity& after) {
  const auto added = [&](uint64_t uf_activity::* total) { return after.*total - before.*total; };
  return {{"device", device},
          {"calls", added(&uf_activity::calls)},
          {"replays", added(&uf_activity::replays)},
          {"replayed_calls", added(&uf_activity::replayed_calls)},
          {"waits", added(&uf_activity::waits)},
          {"bytes_to_device", added(&uf_activity::bytes_to_device)},
          {"bytes_to_host", added(&uf_activity::bytes_to_host)},
          {"bytes_on_device", added(&uf_activity::bytes_on_device)}};
}

// Arenas are planned for real shapes when those first repeat, and a device takes some more runs to settle on a capture.
Json SteadyRun(const Request& request, const Session& session, const uf::Model& model, const InputSet& input_set) {
  uf_run_options options = session.run_options();
  if (request.loading.timeout_seconds == 0) options.timeout_seconds = kDefaultTimeoutSeconds;
  const uf::Tensors inputs = input_set.MakeUpAndRun(model, request, options).inputs;
  session.TrimMemory();
  const bool has_card = session.MemoryUse().size() > 1;
  for (int run = 0; has_card && run < kRunsToSettle; ++run) model.Run(inputs, options);
  const std::map<std::string, uf_activity> before = session.Activity();
  model.Run(inputs, options);
  const std::map<std::string, uf_activity> after = session.Activity();
  Json report{
      {"extents", ExtentsText(InputsOf(model), inputs)}, {"arenas", Json::array()}, {"steady_run", Json::array()}};
  for (const auto& [memory, use] : session.MemoryUse()) {
    if (use.arena_bytes > 0) report["arenas"].push_back({{"memory", memory}, {"bytes", use.arena_bytes}});
    if (after.contains(memory))
      report["steady_run"].push_back(ActivityJson(memory, before.at(memory), after.at(memory)));
  }
  return report;
}

void AddSteadyRun(const Request& request, const Session& session, const uf::Model& model, Json& report) {
  const InputSet input_set = ReadInputSets(request).front();
  try {
    report.update(SteadyRun(request, session, model, input_set));
  } catch (const uf::Error& error) {
    // Inputs that the user chose should work. The rest of the report is of use even if made-up ones do not.
    if (request.shapes.size() + request.dims.size() + request.input_files.size() + request.input_folders.size() > 0)
      throw;
    report["arenas"] = report["steady_run"] = nullptr;
    Print(stderr, "upflow: note: arenas are unknown, as made-up inputs fail: {}\n", error.what());
  }
}

std::vector<std::string> PortLines(const Json& ports) {
  std::vector<std::string> lines;
  for (const Json& port : ports) {
    lines.push_back(fmt::format("{}: {}{}", Text(port, "name"), Text(port, "type"),
                                port.at("has_default") ? " (has a default)" : ""));
  }
  return lines;
}

// A fused kernel shows as its operators joined by +.
std::vector<std::string> KernelLines(const Json& graph) {
  std::map<std::string, int> counts;
  for (const Json& kernel : graph.at("kernels")) ++counts[Text(kernel, "device") + ": " + Text(kernel, "ops")];
  if (counts.empty()) return {"only copies"};
  std::vector<std::string> lines;
  lines.reserve(counts.size());
  for (const auto& [kernel, count] : counts) lines.push_back(fmt::format("{:4} on {}", count, kernel));
  return lines;
}

std::vector<std::string> FallbackLines(const Json& fallbacks) {
  std::vector<std::string> lines;
  for (const Json& fallback : fallbacks) {
    lines.push_back(fmt::format("\"{}\" ({}) runs on {}: {}", Text(fallback, "node"), Text(fallback, "op"),
                                Text(fallback, "device"), Text(fallback, "reason")));
  }
  return lines;
}

std::vector<std::string> MemoryLines(const Json& report) {
  std::vector<std::string> lines;
  for (const char* use : {"weights", "arenas"}) {
    for (const Json& entry : report.at(use)) {
      lines.push_back(fmt::format("{} on {}: {}", use, Text(entry, "memory"), SizeText(entry.at("bytes"))));
    }
  }
  const std::string extents = report.value("extents", "");
  if (!extents.empty() && !report.at("arenas").empty()) lines.push_back("those arenas are for " + extents);
  return lines;
}

std::vector<std::string> ActivityLines(const Json& run) {
  const auto count = [&](const char* key) { return run.at(key).get<uint64_t>(); };
  return {fmt::format("calls: {} made one by one, and {} in {} replay(s)", count("calls"), count("replayed_calls"),
                      count("replays")),
          fmt::format("waits: {}", count("waits")),
          fmt::format("copied: {} to the device, {} from it, {} within it", SizeText(count("bytes_to_device")),
                      SizeText(count("bytes_to_host")), SizeText(count("bytes_on_device")))};
}

void PrintPart(const std::string& title, const std::vector<std::string>& lines) {
  if (!lines.empty()) Print("{}\n", title);
  for (const std::string& line : lines) Print("  {}\n", line);
}

void PrintReport(const Json& report) {
  PrintPart("Inputs", PortLines(report.at("inputs")));
  PrintPart("Outputs", PortLines(report.at("outputs")));
  PrintPart("Tensors", PortLines(report.value("tensors", Json::array())));
  size_t index = 0;
  for (const Json& graph : report.at("kernel_graphs")) {
    const Json& after = graph.at("after");
    PrintPart(fmt::format("Kernel graph {}{}", index++, after.empty() ? "" : ", after " + after.dump()),
              KernelLines(graph));
  }
  PrintPart("Fallbacks", FallbackLines(report.at("fallbacks")));
  PrintPart("Memory", MemoryLines(report));
  for (const Json& run : report.at("steady_run"))
    PrintPart("A steady run on " + Text(run, "device"), ActivityLines(run));
}

void PrintOutline(const Json& outline) {
  PrintPart("Inputs", PortLines(outline.at("inputs")));
  PrintPart("Outputs", PortLines(outline.at("outputs")));
  std::vector<std::string> lines;
  for (const Json& op : outline.at("unsupported_operators")) {
    const std::string domain = Text(op, "domain");
    lines.push_back(fmt::format("{:4} of {}{}{} ({})", op.at("count").get<int>(), domain, domain.empty() ? "" : ".",
                                Text(op, "op"), Text(op, "reason")));
  }
  PrintPart("Unsupported operators", lines);
}

// A model that is refused still has what its file declares. A file that is no model is refused by both.
uf::Model LoadOrShowOutline(const Request& request, const Session& session) {
  try {
    return session.Load(request.model);
  } catch (const uf::Error& error) {
    Json outline = Json::parse(session.Outline(request.model));
    outline["error"] = error.what();
    request.json ? PrintJson(outline) : PrintOutline(outline);
    std::fflush(stdout);
    throw;
  }
}

Box PortsBox(const char* title, const Json& ports) {
  Box box{.lines = PortLines(ports)};
  if (box.lines.size() > kPortsInPicture) {
    box.lines.resize(kPortsInPicture);
    box.lines.back() = fmt::format("and {} more", ports.size() - kPortsInPicture + 1);
  }
  box.lines.emplace(box.lines.begin(), title);
  return box;
}

// The inputs, each kernel graph, and the outputs.
std::vector<Box> FlowGraphOf(const Json& report) {
  std::vector<Box> boxes{PortsBox("Inputs", report.at("inputs"))};
  Box outputs = PortsBox("Outputs", report.at("outputs"));
  outputs.after = {0};
  for (const Json& graph : report.at("kernel_graphs")) {
    Box box{.lines = KernelLines(graph), .group = Text(graph, "device")};
    box.lines.insert(box.lines.begin(), fmt::format("Kernel graph {} on {}", boxes.size() - 1, box.group));
    for (const size_t earlier : graph.at("after")) box.after.push_back(earlier + 1);
    if (box.after.empty()) box.after.push_back(0);
    for (const size_t earlier : box.after) std::erase(outputs.after, earlier);
    outputs.after.push_back(boxes.size());
    boxes.push_back(std::move(box));
  }
  boxes.push_back(std::move(outputs));
  return boxes;
}

}  // namespace

int Inspect(const Request& request) {
  const std::string& picture = request.picture;
  if (!picture.empty() && !picture.ends_with(".svg") && !picture.ends_with(".dot")) {
    Refuse("{}: expected a .svg or a .dot file", picture);
  }
  Session session(request);
  const uf::Model model = LoadOrShowOutline(request, session);
  session.Follow(model);
  Json report = {{"inputs", PortsJson(InputsOf(model))}, {"outputs", PortsJson(OutputsOf(model))}};
  if (request.list_tensors) report["tensors"] = PortsJson(OutputsOf(session.LoadReference(request.model)));
  report["unsupported_operators"] = Json::array();
  report.update(Json::parse(model.Describe()));
  AddSteadyRun(request, session, model, report);
  if (!picture.empty()) {
    StagedFiles files;
    files.Add(picture, picture.ends_with(".svg") ? DrawSvg(FlowGraphOf(report)) : DrawDot(FlowGraphOf(report)));
    files.Commit();
  }
  request.json ? PrintJson(report) : PrintReport(report);
  return kSuccess;
}

}  // namespace upflow::cli
