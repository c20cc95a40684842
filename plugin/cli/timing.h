#pragma once

#include <vector>

#include "upflow/upflow.hpp"

namespace upflow::cli {

// The milliseconds of each run, sorted: at least 5, and as many as fill `seconds`.
std::vector<double> TimeRuns(const uf::Model& model, const uf::Tensors& inputs, const uf_run_options& options,
                             double seconds);
// Between the two nearest of the sorted `times`.
double Quantile(const std::vector<double>& times, double fraction);
// Of this process.
double PeakResidentMb();

}  // namespace upflow::cli
