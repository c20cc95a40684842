#include <algorithm>
#include <cstdlib>

#include "plugin/cli/commands.h"
#include "plugin/cli/files.h"
#include "plugin/cli/inputs.h"
#include "plugin/cli/refuse.h"
#include "plugin/cli/session.h"
#include "plugin/cli/stopwatch.h"

namespace upflow::cli {
namespace {

constexpr size_t kLeastRuns = 5;

double PeakResidentMb() {
  constexpr std::string_view kField = "VmHWM:";
  const std::string status = ReadFile("/proc/self/status");
  const size_t at = status.find(kField);
  if (at == std::string::npos) Refuse("/proc/self/status has no {}", kField);
  return std::strtod(&status[at + kField.size()], nullptr) / 1024;
}

// Between the two nearest of the sorted `times`.
double Quantile(const std::vector<double>& times, double fraction) {
  const double position = fraction * static_cast<double>(times.size() - 1);
  const auto below = static_cast<size_t>(position);
  const size_t above = std::min(below + 1, times.size() - 1);
  return times[below] + (times[above] - times[below]) * (position - static_cast<double>(below));
}

}  // namespace

int Bench(const Request& request) {
  const InputSet input_set = ReadInputSets(request).front();
  const Stopwatch since_start;
  const Session session(request);
  const uf::Model model = session.Load(request.model);
  const double load_ms = since_start.seconds() * 1e3;
  const uf::Tensors inputs = input_set.BindOrMakeUp(model, request.shapes);
  model.Run(inputs, session.run_options());
  const double first_result_ms = since_start.seconds() * 1e3;

  std::vector<double> times_ms;
  for (const Stopwatch all; times_ms.size() < kLeastRuns || all.seconds() < request.seconds;) {
    const Stopwatch one;
    model.Run(inputs, session.run_options());
    times_ms.push_back(one.seconds() * 1e3);
  }
  std::ranges::sort(times_ms);

  const uf_build_stats stats = model.BuildStats();
  constexpr char kJson[] =
      R"({{"device": "{}", "first_result_ms": {:.3f}, "load_ms": {:.3f}, "build_ms": {:.3f}, "median_ms": {:.6f}, )"
      R"("min_ms": {:.6f}, "p90_ms": {:.6f}, "runs": {}, "peak_rss_mb": {:.1f}, "kernels_built": {}, )"
      R"("kernels_shared": {}, "kernels_cached": {}}})"
      "\n";
  constexpr char kText[] =
      "device        {}\n"
      "first result  {:.1f} ms (loading {:.1f} ms, of which building {:.1f} ms)\n"
      "latency       {:.4g} ms median, {:.4g} ms best, {:.4g} ms 90th percentile, over {} runs\n"
      "peak memory   {:.1f} MB\n"
      "kernels       {} built, {} shared, {} cached\n";
  fmt::print(fmt::runtime(request.json ? kJson : kText), session.device().name(), first_result_ms, load_ms,
             stats.build_ms, Quantile(times_ms, 0.5), times_ms.front(), Quantile(times_ms, 0.9), times_ms.size(),
             PeakResidentMb(), stats.kernels_built, stats.kernels_shared, stats.kernels_cached);
  return kSuccess;
}

}  // namespace upflow::cli
