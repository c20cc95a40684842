#pragma once

// Arithmetic that several families of kernels share.

#include <cstdint>
#include <span>

#include "backends/reference/elements.h"
#include "graph/ops/image/window.h"
#include "graph/ops/linear/matmul.h"

namespace upflow::reference {

double Dot(const double* a, const double* b, int64_t count);
double SquaredDistance(const double* a, const double* b, int64_t count);
// sums += factor * values.
void AddScaled(double factor, const double* values, double* sums, int64_t count);

double Sigmoid(double x);
double Gelu(double x);
double GeluByTanh(double x);
// A row that is all -infinity becomes NaN.
void SoftmaxInPlace(std::span<double> row);

double LpNorm(std::span<const double> values, double p);

// A population's, by two passes. NaN for an empty one.
struct Moments {
  double mean;
  double variance;
};
Moments MomentsOf(std::span<const double> values);

// Defined in matmul.cc and conv.cc. Operands and results are row-major.
Doubles MultiplyMatrices(const ops::MatMulGeometry& geometry, const Doubles& a, const Doubles& b);
Doubles Convolve(const ops::Conv& op, const Doubles& data, ExtentsView data_dims, const Doubles& weights,
                 ExtentsView result_dims);

}  // namespace upflow::reference
