#include <fmt/format.h>

#include "plugin/cli/commands.h"
#include "plugin/cli/inputs.h"
#include "plugin/cli/session.h"
#include "plugin/cli/stopwatch.h"
#include "plugin/cli/timing.h"

namespace upflow::cli {

int Bench(const Request& request) {
  const InputSet input_set = ReadInputSets(request).front();
  const Stopwatch since_start;
  const Session session(request);
  const uf::Model model = session.Load(request.model);
  const double load_ms = since_start.seconds() * 1e3;
  FirstRun first = input_set.MakeUpAndRun(model, request, session.run_options());
  const double first_result_ms = (since_start.seconds() - first.search_seconds) * 1e3;
  first.outputs.clear();
  const std::vector<double> times_ms = TimeRuns(model, first.inputs, session.run_options(), request.seconds);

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
