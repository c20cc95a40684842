#pragma once

#include <optional>
#include <string>

#include "upflow/upflow.hpp"

namespace upflow::cli {

// Says how two values differ, or returns "". Types, shapes, integers and text must be equal; floats must be within
// 0.1% (two units in the last place for 16-bit types) plus 1e-5. `scaled` replaces the 1e-5 with that same fraction of
// the largest expected value.
std::string Difference(const uf::Tensor& got, const uf::Tensor& expected, bool scaled);

// Says why float16 cannot hold a float32 value, or returns "".
std::string OverflowOfFloat16(const uf::Tensor& expected);

struct Drift {
  double error = 0;           // The largest difference between two elements. Infinite if the types or shapes differ.
  double relative_error = 0;  // As a fraction of the largest expected magnitude.
  std::string fault;          // Empty if that is within the tolerance.
};

// `tolerance` bounds the relative error of floats; by default it is the fraction above. All else must be equal.
Drift DriftOf(const uf::Tensor& got, const uf::Tensor& expected, std::optional<double> tolerance);

}  // namespace upflow::cli
