#include "backends/reference/numerics.h"

#include <algorithm>
#include <cmath>
#include <limits>
#include <numbers>

#include "backends/reference/stop.h"

namespace upflow::reference {

double Dot(const double* a, const double* b, int64_t count) {
  CountWork(count);
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += a[i] * b[i];
  return sum;
}

double SquaredDistance(const double* a, const double* b, int64_t count) {
  CountWork(count);
  double sum = 0;
  for (int64_t i = 0; i < count; ++i) sum += (a[i] - b[i]) * (a[i] - b[i]);
  return sum;
}

void AddScaled(double factor, const double* values, double* sums, int64_t count) {
  CountWork(count);
  for (int64_t i = 0; i < count; ++i) sums[i] += factor * values[i];
}

double Sigmoid(double x) { return 1 / (1 + std::exp(-x)); }

double Gelu(double x) { return 0.5 * x * std::erfc(-x / std::numbers::sqrt2); }

double GeluByTanh(double x) {
  return 0.5 * x * (1 + std::tanh(std::sqrt(2 / std::numbers::pi) * (x + 0.044715 * x * x * x)));
}

void SoftmaxInPlace(std::span<double> row) {
  double largest = -std::numeric_limits<double>::infinity();
  for (const double x : row) largest = std::max(largest, x);
  double sum = 0;
  for (double& x : row) sum += x = std::exp(x - largest);
  for (double& x : row) x /= sum;
}

double LpNorm(std::span<const double> values, double p) {
  double sum = 0;
  for (const double x : values) sum += std::pow(std::abs(x), p);
  return std::pow(sum, 1 / p);
}

Moments MomentsOf(std::span<const double> values) {
  const auto count = static_cast<double>(values.size());
  double sum = 0;
  for (const double x : values) sum += x;
  const double mean = sum / count;
  double squares = 0;
  for (const double x : values) squares += (x - mean) * (x - mean);
  return {.mean = mean, .variance = squares / count};
}

}  // namespace upflow::reference
