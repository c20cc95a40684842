#include <algorithm>
#include <map>

#include "plugin/cli/commands.h"
#include "plugin/cli/files.h"
#include "plugin/cli/inputs.h"
#include "plugin/cli/json.h"
#include "plugin/cli/peak.h"
#include "plugin/cli/refuse.h"
#include "plugin/cli/session.h"
#include "plugin/cli/stopwatch.h"
#include "plugin/cli/text.h"

namespace upflow::cli {
namespace {

constexpr size_t kLeastRuns = 3, kMostRuns = 101;

// One launch, or the sum of several.
struct Row {
  std::string node, ops, recipe, device;
  int64_t kernel_graph = 0, launches = 0;
  double start_us = 0, duration_us = 0, flops = 0, bytes = 0;

  double gflops() const { return duration_us > 0 ? flops / duration_us / 1e3 : 0; }
  double gigabytes_per_second() const { return duration_us > 0 ? bytes / duration_us / 1e3 : 0; }
  void Add(const Row& other) {
    launches += other.launches;
    duration_us += other.duration_us;
    flops += other.flops;
    bytes += other.bytes;
  }
};

using Rows = std::vector<Row>;

Rows ParseLaunches(const std::string& json) {
  Rows rows;
  for (const Json& entry : Json::parse(json)) {
    rows.push_back({entry.at("node"), entry.at("ops"), entry.at("recipe"), entry.at("device"), entry.at("kernel_graph"),
                    1, entry.at("start_us"), entry.at("duration_us"), entry.at("flops"), entry.at("bytes")});
  }
  return rows;
}

Row Total(const Rows& rows) {
  Row total;
  for (const Row& row : rows) total.Add(row);
  return total;
}

// The launches of the run whose kernels took the median time.
Rows TypicalRun(const Request& request, const Session& session, const uf::Model& model, const uf::Tensors& inputs) {
  uf_run_options options = session.run_options();
  model.Run(inputs, options);
  options.flags |= UF_RUN_PROFILE;
  std::vector<std::string> profiles;
  for (const Stopwatch all;
       profiles.size() < kLeastRuns || (profiles.size() < kMostRuns && all.seconds() < request.seconds);) {
    profiles.push_back(model.Start(inputs, options).Profile());
  }
  std::multimap<double, Rows> by_time;
  for (const std::string& profile : profiles) {
    Rows launches = ParseLaunches(profile);
    const double time = Total(launches).duration_us;
    by_time.emplace(time, std::move(launches));
  }
  return std::next(by_time.begin(), static_cast<ptrdiff_t>(by_time.size() / 2))->second;
}

// Sums the rows with equal keys; the slowest come first.
Rows Merge(const Rows& rows, std::string (*key)(const Row&)) {
  std::map<std::string, Row> sums;
  for (const Row& row : rows) {
    const auto [sum, is_new] = sums.emplace(key(row), row);
    if (!is_new) sum->second.Add(row);
  }
  Rows merged;
  for (const auto& [name, sum] : sums) merged.push_back(sum);
  std::ranges::sort(merged, std::greater(), &Row::duration_us);
  return merged;
}

// Chrome's trace format, with a process for each device and a thread for each kernel graph.
Json Trace(const Rows& launches) {
  Json events = Json::array();
  std::map<std::string, size_t> processes;
  for (const Row& row : launches) {
    const auto [process, is_new] = processes.emplace(row.device, processes.size() + 1);
    const size_t id = process->second;
    if (is_new)
      events.push_back({{"ph", "M"}, {"name", "process_name"}, {"pid", id}, {"args", {{"name", row.device}}}});
    const Json details = {{"node", row.node}, {"recipe", row.recipe}, {"flops", row.flops}, {"bytes", row.bytes}};
    events.push_back({{"ph", "X"},
                      {"name", row.ops},
                      {"pid", id},
                      {"tid", row.kernel_graph + 1},
                      {"ts", row.start_us},
                      {"dur", row.duration_us},
                      {"args", details}});
  }
  return {{"traceEvents", events}};
}

Json ToJson(const Rows& rows, bool by_node) {
  Json list = Json::array();
  for (const Row& row : rows) {
    Json entry = by_node ? Json{{"node", row.node}, {"recipe", row.recipe}} : Json::object();
    entry.update({{"ops", row.ops},
                  {"device", row.device},
                  {"launches", row.launches},
                  {"duration_us", row.duration_us},
                  {"gflops", row.gflops()},
                  {"gb_per_s", row.gigabytes_per_second()}});
    list.push_back(entry);
  }
  return list;
}

void PrintTable(const Rows& rows, bool by_node, const Peak& peak, const Session& session) {
  const double total_us = Total(rows).duration_us;
  Print("{:>9} {:>6} {:>8} {:>5} {:>7} {:>5} {:>6}  {:<11} {}\n", "us", "share", "GFLOP/s", "peak", "GB/s", "peak",
        "calls", "device", by_node ? "kernel" : "operators");
  for (const Row& row : rows) {
    const bool on_host = session.ComputesOnHost(row.device);
    const auto of_peak = [&](double rate, double best) {
      return on_host ? fmt::format("{:.0f}%", 100 * rate / best) : "-";
    };
    Print("{:9.1f} {:5.1f}% {:8.1f} {:>5} {:7.1f} {:>5} {:6}  {:<11} {}{}\n", row.duration_us,
          total_us > 0 ? 100 * row.duration_us / total_us : 0, row.gflops(), of_peak(row.gflops(), peak.gflops),
          row.gigabytes_per_second(), of_peak(row.gigabytes_per_second(), peak.gigabytes_per_second), row.launches,
          row.device, row.ops, by_node ? fmt::format("  {}  {}", row.node, row.recipe) : "");
  }
  Print("\n");
}

}  // namespace

int Profile(const Request& request) {
  const InputSet input_set = ReadInputSets(request).front();
  const Session session(request);
  const uf::Model model = session.Load(request.model);
  const uf::Tensors inputs = input_set.MakeUpAndRun(model, request, session.run_options()).inputs;
  const Rows launches = TypicalRun(request, session, model, inputs);
  const Rows kernels = Merge(launches, [](const Row& row) { return row.device + ' ' + row.ops + ' ' + row.node; });
  const Rows groups = Merge(launches, [](const Row& row) { return row.device + ' ' + row.ops; });
  const Row total = Total(launches);
  const Peak peak = MeasureHostPeak(request.runtime.threads);

  if (!request.trace.empty()) {
    StagedFiles files;
    files.Add(request.trace, JsonText(Trace(launches)));
    files.Commit();
  }
  if (request.json) {
    const Json host = {{"threads", peak.threads}, {"gflops", peak.gflops}, {"gb_per_s", peak.gigabytes_per_second}};
    PrintJson({{"total_us", total.duration_us},
               {"host_peak", host},
               {"groups", ToJson(groups, /*by_node=*/false)},
               {"kernels", ToJson(kernels, /*by_node=*/true)}});
    return kSuccess;
  }
  PrintTable(kernels, /*by_node=*/true, peak, session);
  PrintTable(groups, /*by_node=*/false, peak, session);
  Print("{} launches took {:.3f} ms at {:.1f} GFLOP/s.\n", total.launches, total.duration_us / 1e3, total.gflops());
  Print("The host's peak on {} threads: {:.0f} GFLOP/s, and {:.1f} GB/s from main memory (caches exceed that).\n",
        peak.threads, peak.gflops, peak.gigabytes_per_second);
  return kSuccess;
}

}  // namespace upflow::cli
