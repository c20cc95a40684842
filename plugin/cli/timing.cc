#include "plugin/cli/timing.h"

#include <algorithm>
#include <cstdlib>

#include "plugin/cli/files.h"
#include "plugin/cli/refuse.h"
#include "plugin/cli/stopwatch.h"

namespace upflow::cli {

std::vector<double> TimeRuns(const uf::Model& model, const uf::Tensors& inputs, const uf_run_options& options,
                             double seconds) {
  constexpr size_t kLeastRuns = 5;
  std::vector<double> times_ms;
  for (const Stopwatch all; times_ms.size() < kLeastRuns || all.seconds() < seconds;) {
    const Stopwatch one;
    model.Run(inputs, options);
    times_ms.push_back(one.seconds() * 1e3);
  }
  std::ranges::sort(times_ms);
  return times_ms;
}

double Quantile(const std::vector<double>& times, double fraction) {
  const double position = fraction * static_cast<double>(times.size() - 1);
  const auto below = static_cast<size_t>(position);
  const size_t above = std::min(below + 1, times.size() - 1);
  return times[below] + (times[above] - times[below]) * (position - static_cast<double>(below));
}

double PeakResidentMb() {
  constexpr std::string_view kField = "VmHWM:";
  const std::string status = ReadFile("/proc/self/status");
  const size_t at = status.find(kField);
  if (at == std::string::npos) Refuse("/proc/self/status has no {}", kField);
  return std::strtod(&status[at + kField.size()], nullptr) / 1024;
}

}  // namespace upflow::cli
