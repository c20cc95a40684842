// The commands that run nothing: inspect and devices.

#include <fmt/core.h>

#include <map>

#include "plugin/cli/commands.h"
#include "plugin/cli/json.h"
#include "plugin/cli/session.h"
#include "plugin/cli/values.h"

namespace upflow::cli {
namespace {

std::string Text(const Json& object, const char* key) { return object.at(key); }

Json PortsJson(const Ports& ports) {
  Json list = Json::array();
  for (const uf_port_info& port : ports) {
    list.push_back({{"name", port.name}, {"type", TypeText(port)}, {"has_default", port.has_default != 0}});
  }
  return list;
}

void PrintPorts(const char* title, const Json& ports) {
  fmt::print("{}\n", title);
  for (const Json& port : ports) {
    fmt::print("  {}: {}{}\n", Text(port, "name"), Text(port, "type"),
               port.at("has_default") ? " (has a default)" : "");
  }
}

void PrintKernelGraph(size_t index, const Json& graph) {
  const Json& after = graph.at("after");
  fmt::print("Kernel graph {}{}\n", index, after.empty() ? "" : ", after " + after.dump());
  std::map<std::string, int> counts;
  for (const Json& kernel : graph.at("kernels")) ++counts[Text(kernel, "device") + ": " + Text(kernel, "ops")];
  if (counts.empty()) fmt::print("  only copies\n");
  for (const auto& [kernel, count] : counts) fmt::print("  {:4} on {}\n", count, kernel);
}

}  // namespace

int Inspect(const Request& request) {
  const uf::Model model = Session(request).Load(request.model);
  Json report = {{"inputs", PortsJson(InputsOf(model))}, {"outputs", PortsJson(OutputsOf(model))}};
  report.update(Json::parse(model.Describe()));
  if (request.json) {
    fmt::print("{}", JsonText(report));
    return kSuccess;
  }
  PrintPorts("Inputs", report.at("inputs"));
  PrintPorts("Outputs", report.at("outputs"));
  size_t index = 0;
  for (const Json& graph : report.at("kernel_graphs")) PrintKernelGraph(index++, graph);
  if (!report.at("fallbacks").empty()) fmt::print("Fallbacks\n");
  for (const Json& fallback : report.at("fallbacks")) {
    fmt::print("  \"{}\" ({}) runs on {}: {}\n", Text(fallback, "node"), Text(fallback, "op"), Text(fallback, "device"),
               Text(fallback, "reason"));
  }
  return kSuccess;
}

int Devices(const Request& request) {
  const Json devices = Json::parse(CreateRuntime(request.runtime).ListDevices());
  if (request.json) {
    fmt::print("{}", JsonText(devices));
    return kSuccess;
  }
  for (const Json& device : devices) {
    fmt::print("{:<12} {}\n{:<12} {}{}\n", Text(device, "name"), Text(device, "description"), "",
               device.at("available") ? "" : "not available: ", Text(device, "detail"));
  }
  return kSuccess;
}

}  // namespace upflow::cli
